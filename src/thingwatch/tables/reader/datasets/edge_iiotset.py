"""Edge-IIoTset (Ferrag, Friha, Hamouda, Maglaras and Janicke, 2022)."""

import polars as pl

from thingwatch.tables.reader.datasets.declaration import (
    IS_LABEL,
    KnownDataset,
    by_start,
    two_classes,
    words,
)
from thingwatch.tables.reader.table import DerivedColumn

_CATEGORIES = {
    "DDoS": "ddos",
    "Information gathering": "port.?scan|(os.?)?fingerprint|vulnerability",
    "Injection": "xss|sql|upload",
    "Malware": "backdoor|password|ransomware",
}


def _binary(label: pl.Expr) -> pl.Expr:
    return two_classes(label, ("Normal", "Attack"))


EDGE_IIOTSET = KnownDataset(
    name="Edge-IIoTset",
    marks=("arp.opcode", "dns.qry.name.len", "mqtt.conack.flags", "mbtcp.len"),
    targets={
        "family": (DerivedColumn(("Attack_type",)),),
        "category": (DerivedColumn(("Attack_type",), lambda kind: by_start(kind, _CATEGORIES)),),
        "binary": (
            DerivedColumn(("Attack_label",), _binary),
            DerivedColumn(("Attack_type",), _binary),
        ),
    },
    leaks={
        **dict.fromkeys(
            words(
                "frame.time ip.src_host ip.dst_host arp.src.proto_ipv4 arp.dst.proto_ipv4 "
                "icmp.transmit_timestamp tcp.srcport udp.port udp.stream"
            ),
            "it identifies the test bed's hosts or the recording",
        ),
        **dict.fromkeys(
            words(
                "http.file_data http.request.full_uri http.request.uri.query tcp.options "
                "tcp.payload mqtt.msg"
            ),
            "it holds a packet's content, which the authors leave out too",
        ),
        "Attack_label": IS_LABEL,
        "Attack_type": IS_LABEL,
    },
    feature_pattern="arp|icmp|http|tcp|udp|dns|mqtt|mbtcp",
    texts=words(
        "http.request.method http.referer http.request.version dns.qry.name.len "
        "mqtt.conack.flags mqtt.protoname mqtt.topic"
    ),
    limits=(
        "Edge-IIoTset's rows are single packets, and those of one connection are in both "
        "training and test. Expect lower scores on any other network.",
    ),
)
