"""Finds the few rows whose text holds a keyword, so that Python reads only those."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from thingwatch.core.jit import Bytes, Records, kernel, step

PREFIX = 4  # bytes of each keyword that are looked for
_BITS, _MIXER = 16, 0x9E3779B1
_PERCENT, _ZERO, _NINE, _A, _F = b"%09af"
_LOWER_CASE = 0x20


class Keywords:
    """Matches in any letter case, and through percent escapes. It may pass a row too many."""

    def __init__(self, words: Iterable[bytes]) -> None:
        self._prefixes = np.zeros(1 << _BITS, np.uint32)
        for word in words:
            prefix = int.from_bytes(bytes(byte | _LOWER_CASE for byte in word[:PREFIX]))
            cell = _cell(prefix)
            if len(word) < PREFIX or self._prefixes[cell] not in (0, prefix):
                raise ValueError(f"{word!r} is too short, or collides with another keyword")
            self._prefixes[cell] = prefix

    def rows_in(self, text: Bytes, *columns: Records) -> list[int]:
        """The rows in which any of these TEXT columns has one."""
        if not len(columns[0]):
            return []
        found = np.zeros(len(columns[0]), np.bool_)
        for spans in columns:
            _search(self._prefixes, read_only(text), spans.copy(), found)
        return list(np.flatnonzero(found).tolist())

    def rows_opening(self, text: Bytes, column: Records, among: NDArray[np.bool_]) -> list[int]:
        """The rows `among` these whose text begins with one."""
        starts = column.copy()
        starts["length"] = np.minimum(starts["length"], PREFIX) * among
        return self.rows_in(text, starts)


def read_only(text: Bytes) -> Bytes:
    """A log's text is read-only and a capture's is not, which would compile each kernel twice."""
    view = text.view()
    view.flags.writeable = False
    return view


@step
def _cell(prefix: int) -> int:
    return (prefix * _MIXER & 0xFFFFFFFF) >> 32 - _BITS


@step
def _digit(byte: int) -> int:
    if _ZERO <= byte <= _NINE:
        return byte - _ZERO
    return (byte | _LOWER_CASE) - _A + 10 if _A <= byte | _LOWER_CASE <= _F else -1


@kernel
def _search(prefixes: Records, text: Bytes, spans: Records, found: NDArray[np.bool_]) -> None:
    for row in range(len(spans)):
        at, end, latest = spans[row].start + 0, spans[row].start + spans[row].length, 0
        while at < end and not found[row]:
            byte = text[at] + 0
            at += 1
            if byte == _PERCENT and at + 2 <= end:
                high, low = _digit(text[at] + 0), _digit(text[at + 1] + 0)
                if high >= 0 and low >= 0:
                    byte, at = high << 4 | low, at + 2
            latest = (latest << 8 | byte | _LOWER_CASE) & 0xFFFFFFFF
            if prefixes[_cell(latest)] == latest:
                found[row] = True
