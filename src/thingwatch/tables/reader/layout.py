"""Finds the separator and the header of a text table from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

from thingwatch.core.errors import InputError
from thingwatch.tables.reader.headers import known_header

SEPARATORS = ",;\t|"
LINES_LOOKED_AT = 100
_NUMBER = re.compile(r"[+-]?[\d.,]*\d([eE][+-]?\d+)?")
_NUMBERS_IN_DATA = 1 / 3  # a line with this share of numbers is no header


@dataclass(frozen=True, slots=True)
class CsvLayout:
    separator: str
    header: list[str]
    body_starts: int  # lines before the first row


def layout_of(lines: Sequence[str]) -> CsvLayout:
    """The header is the fullest line above the first line of numbers; a title may precede it."""
    found: list[tuple[int, CsvLayout | None]] = []
    for separator in SEPARATORS:
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        try:
            filled = ((reader.line_num, row) for row in reader if filled_cells(row))
            rows = list(islice(filled, LINES_LOOKED_AT))
        except csv.Error:
            continue
        if not rows:
            raise InputError("it has no rows")
        widths = Counter(len(row) for _, row in rows if len(row) > 1)
        if not widths:
            continue
        width = max(widths, key=lambda width: widths[width] * width)
        above = []
        for end, row in rows:
            if len(row) >= width - 1 and filled_cells(row) > width / 2 and _is_data(row):
                break
            above.append((end, row))
        end, header = max(above, key=lambda line: filled_cells(line[1]), default=(0, []))
        if filled_cells(header) > max(width / 2, 1) or (len(header) == width and header[1]):
            found.append((min(len(header), width), CsvLayout(separator, header, end)))
        elif names := known_header(row):
            return CsvLayout(separator, names, above[-1][0] if above else 0)
        else:
            # A decimal comma adds at most one field a cell, so a header under `;` outweighs this.
            found.append((width // 2, None))
    if not found:
        raise InputError("it is not a table: no commas, semicolons, tabs or bars part its lines")
    _, layout = max(found, key=lambda candidate: (candidate[0], candidate[1] is not None))
    if layout is None or not _has_names(layout.header):
        raise InputError("it has no header: add a first line that names the columns")
    return layout


def filled_cells(row: Sequence[str]) -> int:
    return sum(1 for cell in row if cell.strip())


def _has_names(header: Sequence[str]) -> bool:
    """A title padded with separators is as wide as a header, but nearly empty."""
    return filled_cells(header) >= len(header) / 2


def _is_data(row: Sequence[str]) -> bool:
    row = re.split("[;\t|]", "|".join(row))  # or a wrong separator would make words of numbers
    numbers = [cell.strip() for cell in row if _NUMBER.fullmatch(cell.strip())]
    # pandas names unnamed columns 0, 1, 2 and so on.
    if len(numbers) > 3 and numbers == [str(place) for place in range(len(numbers))]:
        return False
    return len(numbers) >= _NUMBERS_IN_DATA * filled_cells(row)
