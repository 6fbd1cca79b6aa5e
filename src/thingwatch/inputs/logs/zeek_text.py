"""Zeek logs with a line a row: the native tabs, and the comma and pipe copies of IoT-23."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from thingwatch.core.errors import InputError
from thingwatch.inputs.logs.columns import (
    COUNTS,
    LABELS,
    PORTS,
    REQUIRED,
    SOUND,
    known_name,
    missing_columns,
)

OTHER_LOG = "not a conn.log row"
ABOVE_HEADER = "above the header"
MAX_COLUMNS = 1000
_ORIGINATOR = re.compile(rb"(?i)id[._ ]?orig[._ ]?h")
_FIELDS = b"#fields"
_COMMENT = re.compile(rb"(?m)^#.*\n?")
_JOINED_LABELS = re.compile(r"\s{3}label")  # IoT-23 hangs its labels on the last column


@dataclass(frozen=True, slots=True)
class _Layout:
    header: bytes
    separator: str
    width: int
    places: dict[str, int]
    label_places: list[int]

    @property
    def is_native(self) -> bool:
        return self.header.startswith(_FIELDS)

    @property
    def number_types(self) -> dict[str, type[pl.DataType]]:
        """By place. The last column stays text, so that an unset cell differs from a lost one."""
        types: dict[str, type[pl.DataType]] = dict.fromkeys((*PORTS, *COUNTS), pl.Int64)
        types |= dict.fromkeys(("ts", "duration", "ip_proto"), pl.Float64)
        places = self.places.items()
        return {
            str(at): types[name] for name, at in places if name in types and at < self.width - 1
        }


class ZeekText:
    """Turns blocks of lines into rows of text. A new `#fields` line may come at any point."""

    def __init__(self, with_labels: bool) -> None:
        self.passed_over: Counter[str] = Counter()
        self._with_labels = with_labels
        self._layout: _Layout | None = None
        self._refusal = "no header line names the columns; a Zeek log starts with #fields"

    def rows(self, block: bytes) -> Iterator[pl.DataFrame]:
        at = 0
        while at < len(block):
            start, end = self._next_header(block, at)
            if start > at:
                yield from self._parse(block[at:start])
            if start < end:
                self._layout = self._read_header(block[start:end].strip())
            at = end

    def why_nothing(self) -> str:
        return self._refusal

    def _next_header(self, block: bytes, at: int) -> tuple[int, int]:
        found = block.find(_FIELDS, at) if block.find(b"#", at) >= 0 else -1
        if self._layout is None:
            named = _ORIGINATOR.search(block, at, found if found >= 0 else len(block))
            found = named.start() if named else found
        elif not self._layout.is_native:
            found = block.find(self._layout.header, at)
        if found < 0:
            return len(block), len(block)
        start = found if block.startswith(_FIELDS, found) else block.rfind(b"\n", at, found) + 1
        return max(at, start), block.find(b"\n", found) + 1 or len(block)

    def _read_header(self, header: bytes) -> _Layout:
        text = header.decode("utf-8-sig", errors="replace")
        separator = max("\t,|;", key=text.count)
        if text.count(separator) >= MAX_COLUMNS:
            raise InputError(f"the header has more than {MAX_COLUMNS:,} columns")
        names = text.removeprefix(f"#fields{separator}").split(separator)
        places = {known: at for at, name in enumerate(names) if (known := known_name(name))}
        label_places = [places.pop(name) for name in LABELS if name in places]
        if _JOINED_LABELS.search(names[-1]):
            label_places = [len(names) - 1]
        if len(names) == 1:
            self._refusal = "the columns are not separated by tabs, commas, semicolons or bars"
            places = {}
        elif missing := missing_columns(set(places)):
            self._refusal = f"not a Zeek conn.log: it has no column {', '.join(missing)}"
            places = {}
        else:
            self._refusal = "the log has no flows"
        return _Layout(header, separator, len(names), places, label_places)

    def _parse(self, lines: bytes) -> Iterator[pl.DataFrame]:
        layout = self._layout
        if layout is None or not layout.places:
            rows = sum(bool(line.strip()) and line[:1] != b"#" for line in lines.splitlines())
            self.passed_over[OTHER_LOG if layout else ABOVE_HEADER] += rows
            return
        separator = layout.separator
        is_whole = lines.endswith(b"\n") or lines.count(separator.encode()) >= layout.width - 1
        # Polars has options for these two, which double its time on every line.
        if b"#" in lines:
            lines = _COMMENT.sub(b"", lines)
        if not lines.isascii():
            lines = lines.decode(errors="replace").encode()
        if not layout.is_native and b'"' in lines:
            lines, separator = _unquoted(lines, separator), "\t"
        try:
            rows_read = self._split(lines, layout, separator, layout.number_types)
        except pl.exceptions.ComputeError:  # some cell is no plain number
            rows_read = self._split(lines, layout, separator, {})
        if rows_read["blank"].any():
            rows_read = rows_read.filter(~pl.col("blank"))
        yield rows_read.drop("blank").with_columns(pl.col(SOUND) & is_whole)

    def _split(
        self, lines: bytes, layout: _Layout, separator: str, numbers: dict[str, type[pl.DataType]]
    ) -> pl.DataFrame:
        last = pl.nth(layout.width - 1)
        columns = {name: pl.nth(at) for name, at in layout.places.items()}
        cells = (pl.nth(at).is_null() for at in {0, *(layout.places[name] for name in REQUIRED)})
        columns["blank"] = pl.all_horizontal(cells)
        # Zeek never leaves a field empty, so a line without its last one was cut.
        columns[SOUND] = last.is_not_null() if layout.is_native else pl.lit(True)
        if self._with_labels and layout.label_places:
            labels = pl.nth(layout.label_places)
            columns["label"] = pl.concat_str(labels, separator=" ", ignore_nulls=True)
        frame = pl.scan_csv(
            lines,
            has_header=False,
            schema={str(at): numbers.get(str(at), pl.String) for at in range(layout.width)},
            null_values=dict.fromkeys(numbers, "-"),
            separator=separator,
            quote_char=None,
            truncate_ragged_lines=True,
            missing_columns="insert",
            extra_columns="ignore",
            raise_if_empty=False,
        )
        return frame.select(**columns).collect()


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
