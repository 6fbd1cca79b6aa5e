"""The conn.log columns that we read, under the names that logs give them."""

import re
from dataclasses import dataclass

COLUMNS = (
    "ts", "proto", "ip_proto", "duration", "conn_state", "history", "missed_bytes",
    "id.orig_h", "id.orig_p", "orig_pkts", "orig_ip_bytes", "orig_bytes", "orig_l2_addr",
    "local_orig",
    "id.resp_h", "id.resp_p", "resp_pkts", "resp_ip_bytes", "resp_bytes", "resp_l2_addr",
    "local_resp",
)  # fmt: skip
TS, PROTO, IP_PROTO, DURATION, CONN_STATE, HISTORY, MISSED_BYTES, ORIG = range(8)
# Each side's columns, counted from ORIG or RESP.
HOST, PORT, PACKETS, IP_BYTES, PAYLOAD, MAC, LOCAL = range(7)
RESP = COLUMNS.index("id.resp_h")

LABELS = ("label", "detailed-label")
REQUIRED = ("ts", "id.orig_h", "id.resp_h", "id.resp_p", "proto")
OUTCOME = ("conn_state", "resp_pkts")  # one of them must say whether a flow was answered
BROKEN = "broken line"
OTHER_LOG = "not a conn.log row"


@dataclass(frozen=True, slots=True)
class Layout:
    """How lines of text hold the columns."""

    separator: str
    width: int
    places: dict[str, int]
    label_places: tuple[int, ...] = ()


def _letters(name: str) -> str:
    return re.sub("[^a-z0-9]", "", name.lower())


_KNOWN = {_letters(name): name for name in COLUMNS + LABELS}


def known_name(name: str) -> str | None:
    """`id.orig_h` for `id_orig_h`, `ID.Orig_H` and the like."""
    return _KNOWN.get(_letters(name))


def missing_columns(names: set[str]) -> list[str]:
    lacking = [name for name in REQUIRED if name not in names]
    return lacking if names & set(OUTCOME) else [*lacking, " or ".join(OUTCOME)]
