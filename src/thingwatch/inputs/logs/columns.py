"""The conn.log columns that we read, under the names that logs give them."""

import re

ADDRESSES = ("id.orig_h", "id.resp_h")
PORTS = ("id.orig_p", "id.resp_p")
COUNTS = (
    "orig_bytes", "resp_bytes", "orig_pkts", "resp_pkts", "orig_ip_bytes", "resp_ip_bytes",
    "missed_bytes",
)  # fmt: skip
MACS = ("orig_l2_addr", "resp_l2_addr")
LOCALS = ("local_orig", "local_resp")
LABELS = ("label", "detailed-label")
REQUIRED = ("ts", *ADDRESSES, "id.resp_p", "proto")
OUTCOME = ("conn_state", "resp_pkts")  # one of them must say whether a flow was answered
COLUMNS = (
    "ts", *ADDRESSES, *PORTS, "proto", "ip_proto", "duration", "conn_state", "history", *COUNTS,
    *MACS, *LOCALS,
)  # fmt: skip
UNSET = ("-", "(empty)", "", "NaN", "nan", "NA", "null", "None")
BROKEN = "broken line"
SOUND = "sound"  # in a block of rows: false where the line itself is broken


def _letters(name: str) -> str:
    return re.sub("[^a-z0-9]", "", name.lower())


_KNOWN = {_letters(name): name for name in COLUMNS + LABELS}


def known_name(name: str) -> str | None:
    """`id.orig_h` for `id_orig_h`, `ID.Orig_H` and the like."""
    return _KNOWN.get(_letters(name))


def missing_columns(names: set[str]) -> list[str]:
    lacking = [name for name in REQUIRED if name not in names]
    return lacking if names & set(OUTCOME) else [*lacking, " or ".join(OUTCOME)]
