"""Column names and labels, matched whatever their case and spacing."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from unicodedata import normalize

from thingwatch.core.errors import InputError

MAX_COLUMNS = 4096
MAX_LISTED = 12

# Columns that the reader adds. No header can collide with them, since headers are stripped.
ROW = " row"
PROBLEM = " problem"
FILE = " file"

BENIGN_LABEL = r"benign.*|clean|good(ware)?|harmless|legit(imate)?|normal([ _]traffic)?|ok|safe"
_NO_AND_YES = ({"0", "1"}, {"no", "yes"})


def column_key(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold()) or name


def label_key(label: str) -> str:
    """`Port_Scan` and `port scan` are one label, and so are `1`, `1.0` and `TRUE`."""
    folded = re.sub(r"[\s_]+", " ", normalize("NFKC", label).casefold()).strip().removesuffix(".")
    folded = {"false": "0", "true": "1"}.get(folded, folded)
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", folded)


def benign_among(labels: Sequence[str]) -> list[str]:
    """The labels that plainly mean harmless."""
    keys = [label_key(label) for label in labels]
    pattern = BENIGN_LABEL + ("|0|no" if set(keys) in _NO_AND_YES else "")
    return [label for label, key in zip(labels, keys, strict=True) if re.fullmatch(pattern, key)]


def column_names(header: Sequence[str]) -> list[str]:
    """A distinct name for each column."""
    if len(header) > MAX_COLUMNS:
        raise InputError(f"it has {len(header):,} columns; the limit is {MAX_COLUMNS:,}")
    names: dict[str, None] = {}
    uses: Counter[str] = Counter()
    for place, cell in enumerate(header, 1):
        name = " ".join(cell.split()) or f"column {place}"
        if name == "*" or name.startswith("^"):
            name = f"'{name}'"  # Polars would take it for a pattern
        unique = name
        while unique in names:
            uses[name] += 1
            unique = f"{name} ({uses[name] + 1})"
        names[unique] = None
    return list(names)


def listed(names: Iterable[str], most: int = MAX_LISTED) -> str:
    every = list(names)
    rest = f" and {len(every) - most:,} more" if len(every) > most else ""
    return ", ".join(every[:most]) + rest


class ColumnFinder:
    """Finds a column by its exact name, or else by its letters and digits in any case."""

    def __init__(self, columns: Sequence[str]) -> None:
        self._alike: dict[str, list[str]] = {}
        for name in columns:
            self._alike.setdefault(column_key(name), []).append(name)

    def has(self, name: str) -> bool:
        return column_key(name) in self._alike

    def __call__(self, name: str) -> str | None:
        alike = self._alike.get(column_key(name), [])
        if name in alike:
            return name
        if len(alike) > 1:
            raise InputError(f"{name!r} could mean the column {' or '.join(map(repr, alike))}")
        return alike[0] if alike else None
