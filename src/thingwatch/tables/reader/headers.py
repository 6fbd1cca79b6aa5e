"""The column names of tables that are published or written without a header."""

import re
from collections.abc import Sequence

from thingwatch.tables.reader import volmemlyzer

_KDD_NAMES = (
    "duration protocol_type service flag src_bytes dst_bytes land wrong_fragment urgent hot "
    "num_failed_logins logged_in num_compromised root_shell su_attempted num_root "
    "num_file_creations num_shells num_access_files num_outbound_cmds is_host_login "
    "is_guest_login count srv_count serror_rate srv_serror_rate rerror_rate srv_rerror_rate "
    "same_srv_rate diff_srv_rate srv_diff_host_rate dst_host_count dst_host_srv_count "
    "dst_host_same_srv_rate dst_host_diff_srv_rate dst_host_same_src_port_rate "
    "dst_host_srv_diff_host_rate dst_host_serror_rate dst_host_srv_serror_rate "
    "dst_host_rerror_rate dst_host_srv_rerror_rate"
)
KDD_FEATURES = tuple(_KDD_NAMES.split())
_FILE_NAME = re.compile(r".+\.[A-Za-z]\w*")


def known_header(row: Sequence[str]) -> list[str] | None:
    """The header that belongs above this row, if its width and first cells show which."""
    for names in (volmemlyzer.VERSION_1, volmemlyzer.MALMEM_ORDER):
        if len(row) == 1 + len(names) and _FILE_NAME.fullmatch(row[0].strip()):
            return ["Filename", *names]
    labels = len(row) - len(KDD_FEATURES)
    if 0 <= labels <= 2 and row[1].strip().lower() in ("tcp", "udp", "icmp"):
        return [*KDD_FEATURES, *("label", "difficulty")[:labels]]
    ends_with_separator = len(row) > len(KDD_FEATURES) and not row[-1].strip()
    return known_header(row[:-1]) if ends_with_separator and row[-2].strip() else None
