"""Public data sets, recognised by their columns: their labels, leaks and groups."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import polars as pl

from thingwatch.core.names import BENIGN_LABEL, FILE
from thingwatch.tables.reader import volmemlyzer
from thingwatch.tables.reader.table import DerivedColumn, TableReader

GROUPINGS = ("binary", "category", "family")
_IS_LABEL = "it is a label"


@dataclass(frozen=True, kw_only=True)
class KnownDataset:
    name: str
    marks: tuple[str, ...] = ()  # columns that together only this data set has
    # Each grouping of the labels, default first, with the ways to get it, best first.
    targets: Mapping[str, tuple[DerivedColumn, ...]] = field(default_factory=dict)
    # What must stay together in a split, strictest first.
    groups: Mapping[str, tuple[DerivedColumn, ...]] = field(default_factory=dict)
    leaks: Mapping[str, str] = field(default_factory=dict)
    features: tuple[str, ...] = ()  # measurements, however well they predict
    other_columns: str | None = None  # if set, why no other column is used
    texts: tuple[str, ...] = ()
    limits: tuple[str, ...] = ()


def _words(names: str) -> tuple[str, ...]:
    return tuple(names.split())


def _either(column: pl.Expr, names: tuple[str, str]) -> pl.Expr:
    is_benign = column.str.contains(rf"(?i)^({BENIGN_LABEL}|0([.,]0+)?|false|no)\.?$")
    return pl.when(is_benign).then(pl.lit(names[0])).when(~is_benign).then(pl.lit(names[1]))


def _unsw_binary(label: pl.Expr) -> pl.Expr:
    return _either(label, ("Normal", "Attack"))


UNSW_NB15 = KnownDataset(
    name="UNSW-NB15",
    marks=("sbytes", "dbytes", "sload", "dload", "stcpb", "synack"),
    targets={
        "binary": (
            DerivedColumn(("label",), _unsw_binary),
            DerivedColumn(("attack_cat",), _unsw_binary),
        ),
        # The four raw files leave the category of a normal row empty.
        "category": (
            DerivedColumn(
                ("attack_cat",),
                lambda kind: kind.fill_null("Normal").str.replace("(?i)^backdoors$", "Backdoor"),
            ),
        ),
    },
    leaks={
        "id": "it numbers the rows, which are ordered by class",
        "attack_cat": _IS_LABEL,
        "label": _IS_LABEL,
    },
    features=_words(
        "dur proto service state spkts dpkts sbytes dbytes rate sttl dttl sload dload sloss dloss "
        "sinpkt dinpkt sjit djit swin stcpb dtcpb dwin tcprtt synack ackdat smean dmean "
        "trans_depth response_body_len ct_srv_src ct_state_ttl ct_dst_ltm ct_src_dport_ltm "
        "ct_dst_sport_ltm ct_dst_src_ltm is_ftp_login ct_ftp_cmd ct_flw_http_mthd ct_src_ltm "
        "ct_srv_dst is_sm_ips_ports"
    ),
    texts=("proto", "service", "state"),
    limits=(
        "UNSW-NB15 comes from one test bed, where time-to-live values tell the attacking hosts "
        "apart. Expect lower scores on any other network.",
    ),
)

_CICIOT_CATEGORIES = {
    "Benign": "benign",
    "DDoS": "ddos",
    "DoS": "dos",
    "Mirai": "mirai",
    "Recon": "recon|vulnerability.?scan",
    "Spoofing": "spoofing|dns.?spoofing|mitm",
    "Web": "web|browser.?hijacking|backdoor|xss|uploading|sql.?injection|command.?injection",
    "BruteForce": "(dictionary.?)?brute.?force",
}


def _ciciot_category(label: pl.Expr) -> pl.Expr:
    named = (
        pl.when(label.str.contains(f"(?i)^({start})")).then(pl.lit(category))
        for category, start in _CICIOT_CATEGORIES.items()
    )
    return pl.coalesce(*named, label)


def _ciciot_family(label: pl.Expr) -> pl.Expr:
    return label.str.replace("(?i)^benign.*", "Benign")


def _ciciot_binary(label: pl.Expr) -> pl.Expr:
    return _either(label, ("Benign", "Attack"))


def _ciciot_file_label(path: pl.Expr) -> pl.Expr:
    """`DDoS-SYN_Flood12.pcap.csv` is a piece of `DDoS-SYN_Flood`. Other names give no label."""
    stem = path.str.extract(r"([^/\\.]*?)\d*(\.[^/\\]*)?$")
    return pl.when(stem.str.contains(f"(?i)^({'|'.join(_CICIOT_CATEGORIES.values())})")).then(stem)


def _ciciot(name: str, marks: tuple[str, ...], leaks: Mapping[str, str], own: str) -> KnownDataset:
    by_window = "the extractor chose the window's size by the class"
    return KnownDataset(
        name=name,
        marks=("Header_Length", "Tot sum", "Tot size", *marks),
        targets={
            grouping: (
                DerivedColumn(("label",), fold),
                DerivedColumn((FILE,), lambda path, fold=fold: fold(_ciciot_file_label(path))),
            )
            for grouping, fold in (
                ("category", _ciciot_category),
                ("family", _ciciot_family),
                ("binary", _ciciot_binary),
            )
        },
        leaks={"label": _IS_LABEL, "Number": by_window, "Weight": by_window, **leaks},
        features=(
            *(f"{flag}_flag_number" for flag in _words("fin syn rst psh ack ece cwr")),
            *_words(
                "Header_Length Protocol_Type Rate ack_count syn_count fin_count rst_count HTTP "
                "HTTPS DNS Telnet SMTP SSH IRC TCP UDP DHCP ARP ICMP IPv LLC Tot_sum Min Max AVG "
                f"Std Tot_size Variance {own}"
            ),
        ),
        limits=(
            "CICIoT2023's rows are windows of packets, not flows: this model judges such rows "
            "only, never captures.",
            "Sums and counts over a window, such as Tot sum, still reflect its size, which the "
            "extractor chose by the class.",
        ),
    )


CICIOT_46 = _ciciot(
    "CICIoT2023, 46 features",
    ("Srate", "Radius"),
    {"IAT": "in this edition it encodes the time of capture"},
    "flow_duration Duration Srate Drate urg_count Magnitue Radius Covariance",
)
CICIOT_39 = _ciciot("CICIoT2023, 39 features", ("Time_To_Live",), {}, "Time_To_Live IGMP IAT")


def _malmem_binary(label: pl.Expr) -> pl.Expr:
    return _either(label, ("Benign", "Malware"))


def _from_dump_name(pattern: str) -> tuple[DerivedColumn, ...]:
    """Dumps are named `Type-Family-hash-N.raw`, or `Benign`."""
    return (DerivedColumn(("Category",), lambda name: name.str.extract(pattern)),)


MALMEM = KnownDataset(
    name="CIC-MalMem-2022",
    marks=("pslist.nproc", "dlllist.ndlls", "ldrmodules.not_in_load"),
    targets={
        "category": (DerivedColumn(("type",)), *_from_dump_name(r"^([^-]+)")),
        "binary": (
            DerivedColumn(("Class",), _malmem_binary),
            DerivedColumn(("Category",), _malmem_binary),
        ),
        "family": (DerivedColumn(("family",)), *_from_dump_name(r"^(?:[^-]+-)?([^-]+)")),
    },
    groups={
        "malware sample": (
            DerivedColumn(("block",)),
            *_from_dump_name(r"^([^-]+-[^-]+-[^-]+)"),
            DerivedColumn(("Filename",), lambda name: name.str.extract(r"^([^-]+-[^-]+-[^-]+)")),
        )
    },
    leaks={
        "Category": "it names the dump, and with it the type and the family",
        "Filename": "it names the dump",
        "Class": _IS_LABEL,
        "type": _IS_LABEL,
        "family": _IS_LABEL,
        "block": "it stands for the malware sample",
    },
    features=volmemlyzer.FEATURES,
    limits=(
        "CIC-MalMem-2022's dumps come from one Windows machine, whose number of services alone "
        "tells benign from malicious. Dumps of an unlike machine are answered unknown.",
        "Most benign rows of CIC-MalMem-2022 are interpolated from others, so some test rows "
        "lie between training rows.",
    ),
)

_BEHAVIOUR = (DerivedColumn(("label",)),)
_ENDS = ("id.orig_h", "id.resp_h", "id.resp_p")

FLOWS = KnownDataset(
    name="Zeek flows",
    marks=("conn_state", "orig_pkts", "orig_ip_bytes", *_ENDS),
    targets={
        "binary": (
            DerivedColumn(
                ("label",),
                lambda label: _either(label, ("benign", "malicious")),
            ),
        ),
        **dict.fromkeys(("category", "family", "detailed-label"), _BEHAVIOUR),
    },
    groups={
        "capture": (DerivedColumn((FILE,)),),
        "conversation": (
            DerivedColumn((FILE, *_ENDS), lambda *parts: pl.concat_str(parts, separator=" ")),
        ),
    },
    leaks={
        **dict.fromkeys(
            ("ts", "uid", "id.orig_p", *_ENDS, "orig_l2_addr", "resp_l2_addr"),
            "it identifies the capture",
        ),
        "label": _IS_LABEL,
        "detailed-label": _IS_LABEL,
    },
    features=_words(
        "proto conn_state history duration orig_bytes resp_bytes missed_bytes orig_pkts "
        "orig_ip_bytes resp_pkts resp_ip_bytes"
    ),
    other_columns="not every capture and log gives it",
    texts=("proto", "conn_state", "history"),
    limits=(
        "One flow is little to judge by: a model of single flows misses much in a capture unlike "
        "its training data. The device detector judges all of a host's flows together.",
    ),
)

UNKNOWN = KnownDataset(name="table")
KNOWN = (UNSW_NB15, CICIOT_46, CICIOT_39, MALMEM, FLOWS)
COLUMN_SETS = {"volmemlyzer3": volmemlyzer.CARRIED_OVER}
_ROW_NAMES = (
    DerivedColumn(
        ("id.orig_h", "id.orig_p", "id.resp_h", "id.resp_p", "proto", "ts"),
        lambda *parts: pl.format("{}:{} > {}:{}/{} at {}", *parts),
    ),
    *(DerivedColumn((name,)) for name in ("id", "uid", "Filename", "image_name", "mem.name_extn")),
)


def dataset_of(table: TableReader) -> KnownDataset:
    return next((known for known in KNOWN if all(map(table.find.has, known.marks))), UNKNOWN)


def row_name(table: TableReader) -> DerivedColumn | None:
    return table.first_available(_ROW_NAMES)
