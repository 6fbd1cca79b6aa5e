"""How each outside address came to be known: by DNS, by a client's own word, or not at all."""

import numpy as np

from thingwatch.core.addresses import Address
from thingwatch.core.jit import Bytes, Records, kernel
from thingwatch.traffic.batch import Batch
from thingwatch.traffic.devices.names import NameTable
from thingwatch.traffic.domains import are_dynamic
from thingwatch.traffic.keywords import read_only

MAX_NAMES = 1 << 16
ANSWERED = 0  # in a reply to a query that was seen
OVERHEARD = 1  # in a reply to no query that was seen, which anybody could have sent
CLAIMED = 2  # as TLS's server name or HTTP's Host
NAMELESS = 3  # TLS had no server name, or HTTP's Host was an address
DYNAMIC = 4  # answered, under a dynamic-DNS service
_DOT, _COLON, _ZERO, _NINE = b".:09"


class PassiveDns:
    def __init__(self, capacity: int = MAX_NAMES) -> None:
        self.table = NameTable(capacity)
        self.first_answer = 0  # its time

    def add(self, batch: Batch) -> None:
        if len(answers := batch.dns_answers):
            self.first_answer = self.first_answer or int(answers["time"].min()) or 1
            matched = answers["is_matched"]
            for kind, rows in (
                (ANSWERED, _where(answers, matched)),
                (OVERHEARD, answers[~matched]),
            ):
                self.table.add(kind, rows["high"], rows["low"], batch.text, rows["query"])
            dynamic = answers[matched & are_dynamic(batch.text, answers["query"])]
            self.table.add(DYNAMIC, dynamic["high"], dynamic["low"], batch.text, dynamic["query"])
        if len(batch.tls):
            self._add_claims(batch.text, batch.tls["resp"], batch.tls["server_name"])
        if len(batch.http):
            asked = batch.http["is_request"]
            self._add_claims(batch.text, batch.http["resp"][asked], batch.http["host"][asked])

    def name_of(self, address: Address) -> str | None:
        return self.table.get(ANSWERED, *address)

    def _add_claims(self, text: Bytes, servers: Records, names: Records) -> None:
        nameless = are_addresses(text, names)
        for kind, chosen in ((NAMELESS, nameless), (CLAIMED, ~nameless)):
            highs, lows = servers["high"][chosen], servers["low"][chosen]
            self.table.add(kind, highs, lows, text, names[chosen])


def _where(rows: Records, chosen: Records) -> Records:
    return rows if chosen.all() else np.asarray(rows[chosen])


def are_addresses(text: Bytes, hosts: Records) -> Records:
    """Which of these host names are empty, or an address."""
    found = np.empty(len(hosts), np.bool_)
    _are_addresses(read_only(text), hosts.copy(), found)
    return found


@kernel
def _are_addresses(text: Bytes, hosts: Records, found: Records) -> None:
    for row in range(len(hosts)):
        is_numeric, has_colon = True, False
        for byte in text[hosts[row].start : hosts[row].start + hosts[row].length]:
            is_numeric &= byte == _DOT or _ZERO <= byte <= _NINE
            has_colon |= byte == _COLON
        found[row] = is_numeric or has_colon
