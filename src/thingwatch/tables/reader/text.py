"""Separated text, read in chunks. Polars parses the regular chunks and `csv` the rest."""

import csv
import io
from collections.abc import Collection, Iterator
from itertools import chain, islice
from typing import IO

import numpy as np
import polars as pl

from thingwatch.core.errors import InputError
from thingwatch.core.names import PROBLEM, column_key, column_names
from thingwatch.core.summary import Summary
from thingwatch.core.text import counted
from thingwatch.tables.reader.cells import MISSING_TEXT, NumberReader, as_text
from thingwatch.tables.reader.layout import LINES_LOOKED_AT, filled_cells, layout_of

CHUNK_BYTES = 8 << 20
MAX_LINE_BYTES = 1 << 20
SAMPLE_BYTES = 1 << 18
MAX_CELLS_AT_ONCE = 2 << 20  # short lines are padded to the header's width
_BOM = b"\xef\xbb\xbf"


class TextTable:
    def __init__(self, stream: IO[bytes], summary: Summary) -> None:
        self._summary = summary
        self._chunks = _chunks(stream)
        first = next(self._chunks, b"").removeprefix(_BOM)
        lines = list(islice(io.BytesIO(first), 10 * LINES_LOOKED_AT))
        layout = layout_of([line.decode(errors="replace") for line in lines])
        self._separator = layout.separator
        self._header = [column_key(cell.strip()) for cell in layout.header]
        self._header_words = set(self._header) - {""}
        self._first = first[sum(map(len, lines[: layout.body_starts])) :]
        self._line = layout.body_starts
        self.columns = column_names(layout.header)
        self.numbers = NumberReader(point_is_usual=layout.separator != ";")
        start = self._first
        if len(start) > SAMPLE_BYTES:
            start = start[: _last_line_end(start[: SAMPLE_BYTES + MAX_LINE_BYTES], SAMPLE_BYTES)]
        sample = next(self._frames_of(start, start.count(b"\n"), (), Summary()))
        self._has_units = _starts_with_units(sample, self.numbers)
        self.sample = sample[self._has_units :].select(self.columns)

    def frames(self, numbers: Collection[str]) -> Iterator[pl.DataFrame]:
        """Every column; those in `numbers` are already numbers where they were plainly spelled."""
        frames = self._all_frames(numbers)
        if self._has_units:
            self._summary.read += 1
            self._summary.skip("row of units")
            yield next(frames)[1:]
        yield from frames

    def _all_frames(self, numbers: Collection[str]) -> Iterator[pl.DataFrame]:
        for chunk in chain([self._first], self._chunks):
            lines = _count(chunk, "\n")
            yield from self._frames_of(chunk, lines, numbers, self._summary)
            self._line += lines

    def _frames_of(
        self, chunk: bytes, lines: int, numbers: Collection[str], summary: Summary
    ) -> Iterator[pl.DataFrame]:
        frame = self._regular(chunk, lines, numbers) if numbers and self.numbers.plain else None
        if frame is None:
            frame = self._regular(chunk, lines, ())
        if frame is None:
            yield from self._irregular(chunk, summary)
        else:
            yield frame

    def _regular(self, chunk: bytes, lines: int, numbers: Collection[str]) -> pl.DataFrame | None:
        """The chunk, if each of its lines is a row with as many fields as the header."""
        width, separator = len(self.columns), self._separator
        separators = _count(chunk, separator)
        quoted = b'"' in chunk
        if not chunk or lines * (width - 1) > separators * (1 + quoted):
            return None
        # A first line of ours keeps Polars from taking the bytes for a compressed file.
        own_header = separator.join(f"c{place}" for place in range(width)).encode() + b"\n"
        try:
            frame = pl.read_csv(
                own_header + chunk,
                separator=separator,
                schema={
                    f"c{place}": pl.Float64 if name in numbers else pl.String
                    for place, name in enumerate(self.columns)
                },
                null_values=MISSING_TEXT[1] if numbers else None,
                encoding="utf8-lossy",
            )
        except pl.exceptions.PolarsError:
            return None
        frame.columns = self.columns
        texts = [column for column in frame.get_columns() if column.dtype == pl.String]
        if quoted:
            if any(column.str.contains('"', literal=True).any() for column in texts):
                return None
            separators -= sum(
                int(column.str.count_matches(separator, literal=True).sum()) for column in texts
            )
        # Polars refuses a long line, so the total shows whether any was short.
        if separators != frame.height * (width - 1):
            return None
        if all(column.has_nulls() for column in frame.get_columns()) or quoted:
            empty = pl.all().cast(pl.String).str.strip_chars().fill_null("") == ""
            if frame.select(pl.all_horizontal(empty).any()).item():
                return None
        if not numbers and self._may_hold_header(texts):
            return None
        return frame

    def _may_hold_header(self, texts: list[pl.Series]) -> bool:
        return all(
            column.str.to_lowercase()
            .str.replace_all(r"[\W_]+", "")
            .is_in(list(self._header_words | {""}))
            .any()
            for column in texts[-2:]
        )

    def _irregular(self, chunk: bytes, summary: Summary) -> Iterator[pl.DataFrame]:
        width = len(self.columns)
        schema = dict.fromkeys([*self.columns, PROBLEM], pl.String)
        lines = io.StringIO(chunk.decode(errors="replace"), newline="")
        reader = csv.reader(lines, delimiter=self._separator, skipinitialspace=True, strict=True)
        rows: list[list[str | None]] = []
        try:
            for row in reader:
                if not any(map(str.strip, row)):
                    continue
                if self._is_header(row, self._line + reader.line_num):
                    summary.read += 1
                    summary.skip("repeated header")
                elif len(row) == width or (len(row) > width and not filled_cells(row[width:])):
                    rows.append([*row[:width], None])
                else:
                    problem = f"it has {counted(len(row), 'field')} where the header has {width}"
                    rows.append([*[None] * width, problem])
                if len(rows) * width >= MAX_CELLS_AT_ONCE:
                    yield pl.DataFrame(rows, schema, orient="row")
                    rows = []
        except csv.Error as error:
            line = self._line + reader.line_num
            raise InputError(f"a quote on or before line {line:,} is broken: {error}") from error
        yield pl.DataFrame(rows, schema, orient="row")

    def _is_header(self, row: list[str], line: int) -> bool:
        if not any(column_key(cell.strip()) in self._header_words for cell in row[:3]):
            return False
        keys = [column_key(cell.strip()) for cell in row]
        if keys == self._header:
            return True
        if len(self._header_words.intersection(keys)) > max(len(keys) / 2, 2):
            raise InputError(f"line {line:,} is a header with other columns: split the file there")
        return False


def _starts_with_units(sample: pl.DataFrame, reader: NumberReader) -> bool:
    """Whether the first row has only dashes, or no number and words above numbers."""
    if sample.height < 2 or (PROBLEM in sample.columns and sample[PROBLEM][0]):
        return False
    first = as_text(pl.Series(sample.drop(PROBLEM, strict=False).row(0), dtype=pl.String))
    numbers, words = NumberReader(".").read(first)
    if numbers.count():
        return False
    below = (sample[1:].to_series(place) for place in words)
    over_numbers = sum(
        as_text(cells).count() > 0 and reader.is_number_column(cells) for cells in below
    )
    return over_numbers > 1 or not first.count()


def _chunks(stream: IO[bytes]) -> Iterator[bytes]:
    """Whole lines, some megabytes at a time."""
    rest = b""
    ends_with_return = None
    while more := stream.read(CHUNK_BYTES):
        if ends_with_return is None:
            ends_with_return = more.count(b"\r", 0, SAMPLE_BYTES) > 4 * more.count(
                b"\n", 0, SAMPLE_BYTES
            )
        held = rest + (more.replace(b"\r", b"\n") if ends_with_return else more)
        _refuse_long_line(held)
        end = _last_line_end(held, len(held)) if len(more) == CHUNK_BYTES else len(held)
        rest = held[end:]
        if end:
            yield held[:end]
    if rest:
        yield rest


def _refuse_long_line(text: bytes) -> None:
    start = 0
    while len(text) - start > MAX_LINE_BYTES:
        start = text.rfind(b"\n", start, start + MAX_LINE_BYTES + 1) + 1
        if not start:
            raise InputError(f"a line is longer than the limit of {MAX_LINE_BYTES >> 20} MiB")


def _last_line_end(text: bytes, before: int) -> int:
    """Where the last line ends that is not inside a quoted cell."""
    last = end = text.rfind(b"\n", 0, before) + 1
    inside = b'"' in text and _count(text[:end], '"') % 2
    while inside and end and last - end < MAX_LINE_BYTES:
        start = text.rfind(b"\n", 0, end - 1) + 1
        inside ^= text.count(b'"', start, end) % 2
        end = start
    # A quote that stays open for so long is a stray one, such as an inch mark.
    return last if inside else end


def _count(text: bytes, character: str) -> int:
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord(character)))
