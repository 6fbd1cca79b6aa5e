"""The latest text of each kind for each address, in a table of fixed size."""

import numpy as np

from thingwatch.core.jit import Bytes, Records, kernel, rare_step, record, step
from thingwatch.core.machine import copy_bytes, le64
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
from thingwatch.traffic.keywords import read_only

NAME_BYTES = 118  # of a longer name, the end is kept
_WORD = 8
USED_CREDIT = 8  # a name that was looked up outlasts a flood of names that were not
_ROW = record(key="i8", credit="u1", length="u1", name=("u1", NAME_BYTES))
BLANK_NAME = np.zeros(1, _ROW)


class NameTable:
    """Names are chosen by whoever sent the packet: show them as text, and trust them no further."""

    def __init__(self, capacity: int) -> None:
        self.slots = new_slots(_ROW, capacity)

    def add(self, kind: int, highs: Records, lows: Records, text: Bytes, spans: Records) -> None:
        if len(spans):
            _add(
                self.slots,
                kind,
                highs.copy(),
                lows.copy(),
                read_only(text),
                spans.copy(),
                BLANK_NAME,
            )

    def get(self, kind: int, high: int, low: int) -> str | None:
        if (
            not self.slots.state["used"][0]
            or (slot := _find(self.slots, kind, high, low)) == ABSENT
        ):
            return None
        row = self.slots.rows[slot]
        name: bytes = row["name"][: row["length"]].tobytes()
        return printable(name.rstrip(b"\0").decode(errors="replace")) or None


@step
def find_name(slots: Slots, kind: int, high: int, low: int) -> int:
    slot = find(slots, digest(slots, high, low, kind))
    if slot != ABSENT:
        slots.rows[slot].credit = USED_CREDIT
    return slot


@kernel
def _find(slots: Slots, kind: int, high: int, low: int) -> int:
    return find_name(slots, kind, high, low)


@kernel
def _add(
    slots: Slots,
    kind: int,
    highs: Records,
    lows: Records,
    text: Bytes,
    spans: Records,
    blank: Records,
) -> None:
    for at in range(len(spans)):
        name = text[spans[at].start : spans[at].start + spans[at].length]
        set_name(slots, kind, highs[at], lows[at], name, blank)


@rare_step
def set_name(slots: Slots, kind: int, high: int, low: int, name: Bytes, blank: Records) -> bool:
    """Returns whether the address had no such name, or another."""
    key = digest(slots, high, low, kind)
    slot = find(slots, key)
    if slot == ABSENT:
        if is_full(slots):
            release(slots, least_used(slots))
        slot = claim(slots, key, blank[0])
    row, name = slots.rows[slot], name[max(0, len(name) - NAME_BYTES) :]
    if row.length == len(name) and _starts_with(row.name, name):
        return False
    row.length = len(name)
    copy_bytes(row.name, name)
    return True


@step
def _starts_with(known: Bytes, name: Bytes) -> bool:
    changes, whole = 0, len(name) - len(name) % _WORD
    for at in range(0, whole, _WORD):
        changes |= le64(known, at) ^ le64(name, at)
    for at in range(whole, len(name)):
        changes |= known[at] ^ name[at]
    return changes == 0
