"""Zeek logs with a line a row: the native tabs, and the comma and pipe copies of IoT-23."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from thingwatch.core.errors import InputError
from thingwatch.traffic.readers.logs.columns import (
    LABELS,
    OTHER_LOG,
    Layout,
    known_name,
    missing_columns,
)
from thingwatch.traffic.readers.logs.rows import MAX_COLUMNS

ABOVE_HEADER = "above the header"
_FIRST_HEADER = re.compile(rb"(?i)#fields|id[._ ]?orig[._ ]?h")
_FIELDS = b"#fields"
_NEXT_FIELDS = re.compile(rb"#fields(?<![^\n]#fields)\W")  # at the start of a line
_JOINED_LABELS = re.compile(r"\s{3}label")  # IoT-23 hangs its labels on the last column


class ZeekText:
    """Finds the layout of each stretch of lines. A new `#fields` line may come at any point."""

    def __init__(self) -> None:
        self.passed_over: Counter[str] = Counter()
        self._header = b""
        self._layout: Layout | None = None
        self._refusal = "no header line names the columns; a Zeek log starts with #fields"

    def lines(self, block: bytes) -> Iterator[tuple[bytes, Layout]]:
        at = 0
        while at < len(block):
            start, end = self._next_header(block, at)
            lines = block[at:start]
            if self._layout is None:
                rows = sum(bool(line.strip()) and line[:1] != b"#" for line in lines.splitlines())
                self.passed_over[OTHER_LOG if self._header else ABOVE_HEADER] += rows
            elif not self._header.startswith(_FIELDS) and b'"' in lines:
                yield (
                    _unquoted(lines, self._layout.separator),
                    replace(self._layout, separator="\t"),
                )
            else:
                yield lines, self._layout
            if start < end:
                self._header = block[start:end].strip()
                self._layout = self._read_header()
            at = end

    def why_nothing(self) -> str:
        return self._refusal

    def _next_header(self, block: bytes, at: int) -> tuple[int, int]:
        if not self._header:
            named = _FIRST_HEADER.search(block, at)
            found = named.start() if named else -1
        elif self._header.startswith(_FIELDS):
            named = _NEXT_FIELDS.search(block, at) if block.find(b"#", at) >= 0 else None
            found = named.start() if named else -1
        else:
            found = block.find(self._header, at)
        if found < 0:
            return len(block), len(block)
        return max(at, block.rfind(b"\n", at, found) + 1), block.find(b"\n", found) + 1 or len(
            block
        )

    def _read_header(self) -> Layout | None:
        text = self._header.decode("utf-8-sig", errors="replace")
        separator = max("\t,|;", key=text.count)
        names = text.removeprefix(f"#fields{separator}").split(separator)
        if len(names) > MAX_COLUMNS:
            raise InputError(f"the header has more than {MAX_COLUMNS:,} columns")
        places = {known: at for at, name in enumerate(names) if (known := known_name(name))}
        label_places = tuple(places.pop(name) for name in LABELS if name in places)
        if _JOINED_LABELS.search(names[-1]):
            label_places = (len(names) - 1,)
        if len(names) == 1:
            self._refusal = "the columns are not separated by tabs, commas, semicolons or bars"
        elif missing := missing_columns(set(places)):
            self._refusal = f"not a Zeek conn.log: it has no column {', '.join(missing)}"
        else:
            self._refusal = "the log has no flows"
            return Layout(separator, len(names), places, label_places)
        return None


def _unquoted(lines: bytes, separator: str) -> bytes:
    """Line by line, so that a stray quote spoils one row and not all that follow it."""
    rows = []
    for line in lines.decode(errors="replace").split("\n"):
        try:
            fields = next(csv.reader([line], delimiter=separator))
        except csv.Error:
            fields = ["?"]
        rows.append("\t".join(field.replace("\t", " ") for field in fields))
    return "\n".join(rows).encode()
