"""The latest name for each address, in a table of fixed size."""

import numpy as np

from thingwatch.core.addresses import Address
from thingwatch.core.jit import Records, kernel, record
from thingwatch.core.slots import (
    ABSENT,
    Slots,
    claim,
    digest,
    find,
    is_full,
    least_used,
    new_slots,
    release,
)
from thingwatch.core.text import printable
from thingwatch.traffic.protocols.sighting import BY_DHCP, BY_DNS, BY_MDNS, SIGHTING

MAX_NAMES = 1 << 15
USED_CREDIT = 8  # a name that was looked up outlasts a flood of names that were not
_ROW = record(key="i8", credit="u1", sighting=SIGHTING)
_BLANK = np.zeros(1, _ROW)


class NameBook:
    """Names are chosen by whoever sent the packet: show them as text, and trust them no further."""

    def __init__(self) -> None:
        self._slots = new_slots(_ROW, MAX_NAMES)
        self._names = self._slots.rows["sighting"]["name"]
        self._lengths = self._slots.rows["sighting"]["length"]

    def add(self, sightings: Records) -> None:
        _add(self._slots, sightings, _BLANK)

    def of_peers(self, highs: Records, lows: Records) -> list[str | None]:
        return [name and name.lower() for name in self._look_up(BY_DNS, highs, lows)]

    def of_peer(self, address: Address) -> str | None:
        return self.of_peers(*np.array([address]).T)[0]

    def by_dhcp(self, macs: Records) -> list[str | None]:
        return self._look_up(BY_DHCP, np.zeros_like(macs), macs)

    def by_mdns(self, highs: Records, lows: Records) -> list[str | None]:
        names = self._look_up(BY_MDNS, highs, lows)
        return [name and name.removesuffix(".local") for name in names]

    def _look_up(self, kind: int, highs: Records, lows: Records) -> list[str | None]:
        slots = np.empty(len(lows), np.int64)
        _find_all(self._slots, kind, highs.copy(), lows.copy(), slots)
        listed = slots.tolist()
        texts = {slot: self._text(slot) for slot in set(listed) - {ABSENT}}
        return [texts.get(slot) for slot in listed]

    def _text(self, slot: int) -> str | None:
        name: bytes = self._names[slot, : self._lengths[slot]].tobytes()
        return printable(name.rstrip(b"\0").decode(errors="replace")) or None


@kernel
def _add(slots: Slots, sightings: Records, blank: Records) -> None:
    for sighting in sightings:
        key = digest(slots, sighting.high, sighting.low, sighting.kind + 0)
        slot = find(slots, key)
        if slot == ABSENT:
            if is_full(slots):
                release(slots, least_used(slots))
            slot = claim(slots, key, blank[0])
        slots.rows[slot].sighting = sighting


@kernel
def _find_all(slots: Slots, kind: int, highs: Records, lows: Records, found: Records) -> None:
    for at in range(len(found)):
        found[at] = find(slots, digest(slots, highs[at], lows[at], kind))
        if found[at] != ABSENT:
            slots.rows[found[at]].credit = USED_CREDIT
