"""How each outside address came to be known: by DNS, by a client's own word, or not at all."""

import numpy as np

from thingwatch.core.addresses import Address
from thingwatch.core.jit import Bytes, Records, kernel
from thingwatch.core.slots import Slots
from thingwatch.traffic.batch import Batch
from thingwatch.traffic.devices.names import BLANK_NAME, NameTable, set_name
from thingwatch.traffic.domains import is_dynamic, suffixes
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
        self.began = np.zeros(1, np.int64)  # an array, so that it can outlast a restart

    @property
    def first_answer(self) -> int:
        """Its time, or zero."""
        return int(self.began[0])

    def add(self, batch: Batch) -> None:
        if len(answers := np.ascontiguousarray(batch.dns_answers)):
            self.began[0] = self.first_answer or int(answers["time"].min()) or 1
            _add_answers(self.table.slots, answers, read_only(batch.text), suffixes(), BLANK_NAME)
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


def are_addresses(text: Bytes, hosts: Records) -> Records:
    """Which of these host names are empty, or an address."""
    found = np.empty(len(hosts), np.bool_)
    _are_addresses(read_only(text), hosts.copy(), found)
    return found


@kernel
def _add_answers(
    slots: Slots, answers: Records, text: Bytes, table: Records, blank: Records
) -> None:
    for answer in answers:
        name = text[answer.query.start : answer.query.start + answer.query.length]
        kind = ANSWERED if answer.is_matched else OVERHEARD
        is_new = set_name(slots, kind, answer.high, answer.low, name, blank)
        if is_new and answer.is_matched and is_dynamic(table, name):
            set_name(slots, kind + DYNAMIC, answer.high, answer.low, name, blank)


@kernel
def _are_addresses(text: Bytes, hosts: Records, found: Records) -> None:
    for row in range(len(hosts)):
        is_numeric, has_colon = True, False
        for byte in text[hosts[row].start : hosts[row].start + hosts[row].length]:
            is_numeric &= byte == _DOT or _ZERO <= byte <= _NINE
            has_colon |= byte == _COLON
        found[row] = is_numeric or has_colon
