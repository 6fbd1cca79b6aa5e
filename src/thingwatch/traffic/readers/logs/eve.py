"""Suricata's EVE flow records, restated in Zeek's columns."""

from collections import Counter
from collections.abc import Iterator

import polars as pl

from thingwatch.traffic.meter.decode import ICMP6_PAIRS, ICMP_PAIRS
from thingwatch.traffic.readers.logs.columns import BROKEN, Layout
from thingwatch.traffic.readers.logs.json_lines import as_lines, read_json_lines
from thingwatch.traffic.records import FIN, RST, SECOND, SYN

OTHER_EVENT = "not a flow event"
ETHERNET_BYTES = 14  # EVE counts the link header, and does not say which link it was
TCP_OVERHEAD, UDP_OVERHEAD = 40, 28  # IP and transport headers
TIMESTAMPS, SYN_OPTIONS = 12, 8
_SIDES = {"orig": ("toserver", "ts"), "resp": ("toclient", "tc")}
PSH = 0x08


def _texts(*names: str) -> dict[str, pl.DataType]:
    return dict.fromkeys(names, pl.String())


_SCHEMA = {
    **_texts("event_type", "src_ip", "dest_ip", "src_port", "dest_port", "proto"),
    **_texts("icmp_type", "icmp_code"),
    "flow": pl.Struct(
        _texts("start", "end", "pkts_toserver", "pkts_toclient", "bytes_toserver", "bytes_toclient")
    ),
    "tcp": pl.Struct(_texts("tcp_flags_ts", "tcp_flags_tc")),
}


class Eve:
    def __init__(self) -> None:
        self.passed_over: Counter[str] = Counter()

    def lines(self, block: bytes) -> Iterator[tuple[bytes, Layout]]:
        events, broken = read_json_lines(block, _SCHEMA)
        # Alerts hold a partial `flow` too, which would count those packets twice.
        flows = events.filter(pl.col("event_type") == "flow")
        self.passed_over += Counter({OTHER_EVENT: len(events) - len(flows), BROKEN: broken})
        counted = flows.lazy().unnest("flow", "tcp").with_columns(**_counts())
        rows = counted.select(r"^(orig|resp)_.*$", **_endpoints(), **_outcome()).collect()
        yield as_lines(rows, block)

    def why_nothing(self) -> str:
        return "the EVE log has no flow events; add `flow` to the types of eve-log in suricata.yaml"


def _number(text: pl.Expr) -> pl.Expr:
    return text.cast(pl.Float64, strict=False)


def _microseconds(name: str) -> pl.Expr:
    zoned = pl.col(name).str.replace(r"(T[\d:.]+)$", "${1}Z")  # no zone means UTC
    return zoned.str.to_datetime("%+", time_unit="us", strict=False).dt.epoch("us")


def _flag(direction: str, bit: int) -> pl.Expr:
    flags = pl.col(f"tcp_flags_{direction}").str.to_integer(base=16, strict=False)
    return flags.fill_null(0) & bit > 0


def _counts() -> dict[str, pl.Expr]:
    is_tcp = pl.col("proto").str.to_lowercase().is_in(["tcp", "6", "006"])
    columns = {"is_tcp": is_tcp}
    for side, (direction, sent_flags) in _SIDES.items():
        packets = _number(pl.col(f"pkts_{direction}"))
        ip_bytes = _number(pl.col(f"bytes_{direction}")) - ETHERNET_BYTES * packets
        stamped = (TCP_OVERHEAD + TIMESTAMPS) * packets + SYN_OPTIONS
        plain = TCP_OVERHEAD * packets + 2 * SYN_OPTIONS
        tcp_headers = pl.when(ip_bytes >= stamped).then(stamped).otherwise(plain)
        headers = pl.when(is_tcp).then(tcp_headers).otherwise(UDP_OVERHEAD * packets)
        columns[f"{side}_pkts"] = pl.col(f"pkts_{direction}")
        columns[f"{side}_ip_bytes"] = ip_bytes.clip(0)
        columns[f"{side}_bytes"] = (ip_bytes - headers).clip(
            _flag(sent_flags, PSH).cast(pl.Float64)
        )
    return columns


def _endpoints() -> dict[str, pl.Expr]:
    replies = {str(request): str(reply) for request, reply in ICMP_PAIRS + ICMP6_PAIRS}
    paired = pl.col("icmp_type").replace_strict(replies, default=None, return_dtype=pl.String)
    start, end = _microseconds("start"), _microseconds("end")
    return {
        "ts": pl.col("start"),
        "duration": ((end - start) / SECOND).clip(0),
        "id.orig_h": pl.col("src_ip"),
        "id.resp_h": pl.col("dest_ip"),
        "id.orig_p": pl.coalesce("src_port", "icmp_type", pl.lit("0")),
        "id.resp_p": pl.coalesce("dest_port", paired, "icmp_code", pl.lit("0")),
        "proto": pl.col("proto"),
    }


def _outcome() -> dict[str, pl.Expr]:
    """EVE keeps which flags each side sent, but not their order. Other protocols go by counts."""
    opened, accepted = _flag("ts", SYN), _flag("tc", SYN)
    silent = _number(pl.col("resp_pkts")) == 0
    states = {
        "REJ": _flag("tc", RST) & opened & ~accepted & (pl.col("resp_bytes") == 0),
        "RSTRH": _flag("tc", RST) & ~opened,
        "SF": _flag("ts", FIN) & _flag("tc", FIN),
        "RSTR": _flag("tc", RST),
        "RSTOS0": _flag("ts", RST) & opened & silent,
        "RSTO": _flag("ts", RST) & ~silent,
        "SH": _flag("ts", FIN) & silent,
        "S2": _flag("ts", FIN),
        "S3": _flag("tc", FIN),
        "S0": opened & silent,
        "S1": opened & accepted,
        "OTH": pl.lit(True),
    }
    state = pl.coalesce(pl.when(holds).then(pl.lit(name)) for name, holds in states.items())
    has_flags = pl.col("is_tcp") & (pl.col("tcp_flags_ts").fill_null("00") != "00")
    return {"conn_state": pl.when(has_flags).then(state)}
