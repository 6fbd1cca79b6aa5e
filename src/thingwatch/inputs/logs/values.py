"""What the text in a log's cell means. Nonsense becomes null, or raises ValueError."""

import numpy as np
import polars as pl

from thingwatch.flows.addresses import packed_address
from thingwatch.flows.framing import LAST_SECOND
from thingwatch.flows.records import CONN_STATES, HISTORY_LETTERS, ICMP, ICMP6, SECOND, TCP, UDP

OTHER_PROTOCOL = 255
_PROTOCOLS = {
    "tcp": TCP, "udp": UDP, "icmp": ICMP, "icmp6": ICMP6, "icmpv6": ICMP6, "ipv6-icmp": ICMP6,
    "igmp": 2, "gre": 47, "esp": 50, "sctp": 132,
}  # fmt: skip
_ISO_8601 = "%Y-%m-%dT%H:%M:%S%.f%#z"


def number(text: pl.Expr) -> pl.Expr:
    return text.cast(pl.Float64, strict=False)


def epoch_microseconds(count: pl.Expr) -> pl.Expr:
    """From seconds or, as Zeek can also write them, milliseconds."""
    scale = pl.when(count > LAST_SECOND * 10).then(1000).otherwise(SECOND)
    return (count * scale).round().cast(pl.Int64, strict=False)


def microseconds(text: pl.Expr) -> pl.Expr:
    """From ISO 8601. A time with no zone is taken as UTC."""
    text = text.str.replace(" ", "T", literal=True)
    zoned = pl.when(text.str.contains(r"T.*[Z+-]")).then(text).otherwise(text + "Z")
    return zoned.str.to_datetime(_ISO_8601, time_unit="us", strict=False).dt.epoch("us")


def address(text: str) -> bytes:
    try:
        return packed_address(text)
    except OSError as error:
        raise ValueError(text) from error


def protocol(text: str) -> int:
    if text.isdecimal() and int(text) <= OTHER_PROTOCOL:
        return int(text)
    if not text[:1].isalpha():
        raise ValueError(text)
    return _PROTOCOLS.get(text.lower(), OTHER_PROTOCOL)


def state(text: str) -> int:
    return CONN_STATES.index(text.upper())


def history(text: str) -> bytes:
    return text.encode("ascii")[:HISTORY_LETTERS]


def mac(text: str) -> int:
    return int.from_bytes(bytes.fromhex(text.replace(":", "").replace("-", ""))[-6:])


def truth(text: str) -> bool:
    return text.lower() in ("t", "true", "1")


ADDRESS_BYTES = np.dtype("S16")
HISTORY_BYTES = np.dtype(f"S{HISTORY_LETTERS}")
