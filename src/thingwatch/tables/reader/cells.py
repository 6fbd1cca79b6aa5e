"""Cells as numbers or as text, however they were spelled."""

from dataclasses import dataclass
from typing import Literal

import polars as pl

MISSING_TEXT = ["", "-", "?", "(empty)", "nan", "NaN", "<NA>", "N/A", "n/a", "#N/A", "null", "NULL"]
_MISSING_NUMBER = [
    *{spelling.lower() for spelling in MISSING_TEXT},
    *("na", "none", "--", "–", "—", "#div/0!", "#num!", "#value!", "∞", "-∞"),
]
_GROUP_SPACE = "[ '\u2019]"
_WHOLE = r"^[+-]?[1-9]\d{0,2}"
_SPACED = rf"{_WHOLE}({_GROUP_SPACE}\d{{3}})+([.,]\d+)?$"
_AMBIGUOUS = rf"{_WHOLE}[.,]\d{{3}}$"
_SPELLED_WITH = {
    ".": rf"^[+-]?\d*\.\d+([eE][+-]?\d+)?$|{_WHOLE}(,\d{{3}})+(\.\d+)?$",
    ",": rf"^[+-]?\d*,\d+([eE][+-]?\d+)?$|{_WHOLE}(\.\d{{3}})+(,\d+)?$",
}
_GROUPS_ONLY = rf"{_WHOLE}(\.\d{{3}})+$"
_VOTING_CELLS = 100_000


def as_text(cells: pl.Series) -> pl.Series:
    """Stripped text; every way to write "nothing" becomes null."""
    if cells.dtype.is_nested() or cells.dtype == pl.Binary or cells.dtype == pl.Duration:
        cells = pl.Series(
            cells.name, [cell and str(cell) for cell in cells.to_list()], pl.String, strict=False
        )
    text = cells.cast(pl.String).str.strip_chars()
    return text.set(text.is_in(MISSING_TEXT), None)


@dataclass(slots=True)
class NumberReader:
    """Reads one file's numbers. `1,234` needs the decimal mark, which its other cells show."""

    mark: Literal[".", ","] | None = None
    point_is_usual: bool = True

    @property
    def plain(self) -> bool:
        """Whether `1.234` is known to be a little over one."""
        return self.mark == "." or (self.mark is None and self.point_is_usual)

    def learn(self, frame: pl.DataFrame) -> None:
        texts = [column for column in frame.get_columns() if column.dtype == pl.String]
        if self.mark or not texts:
            return
        cells = pl.concat([column.head(_VOTING_CELLS // len(texts)) for column in texts])
        cells = cells.drop_nulls().unique().str.strip_chars()
        # An address such as 192.168.100.103 looks like a number in groups of three.
        clear = cells.filter(~cells.str.contains(f"{_AMBIGUOUS}|{_GROUPS_ONLY}"))
        points, commas = (clear.str.contains(_SPELLED_WITH[mark]).sum() for mark in ".,")
        if points or commas:
            self.mark = "," if commas > points else "."

    def read(self, cells: pl.Series) -> tuple[pl.Series, pl.Series]:
        """The numbers, and the places of the cells that are not numbers."""
        unread = pl.Series(dtype=pl.UInt32)
        if cells.dtype.is_numeric() or cells.dtype == pl.Null:
            return cells.cast(pl.Float64), unread
        if cells.dtype != pl.String:
            cells = as_text(cells)
        if self.plain:
            numbers = cells.cast(pl.Float64, strict=False)
        else:
            swapped = cells.str.replace(".", "!", literal=True)
            if self.mark == ",":
                swapped = swapped.str.replace(",", ".", literal=True)
            numbers = swapped.cast(pl.Float64, strict=False)
        rest = (numbers.is_null() & cells.is_not_null()).arg_true()
        if len(rest):
            text = cells.gather(rest).str.strip_chars()
            mended = text.to_frame("cell").select(self._spelled_out(pl.col("cell"))).to_series()
            numbers = numbers.scatter(rest, mended)
            unread = rest.filter(mended.is_null() & ~text.str.to_lowercase().is_in(_MISSING_NUMBER))
        return numbers, unread

    def is_number_column(self, cells: pl.Series) -> bool:
        if cells.dtype != pl.String:
            return cells.dtype.is_numeric() or cells.dtype == pl.Null
        # Either mark will do: a column of ambiguous numbers is no less a column of numbers.
        numbers, unread = NumberReader(self.mark or ".").read(cells)
        return numbers.count() >= len(unread)

    def complaint(self, cells: pl.Series) -> pl.Series:
        """Why each of these cells was not read."""
        cell = pl.col("cell").str.strip_chars()
        cause = (
            pl.when(cell.str.contains(_AMBIGUOUS))
            .then(pl.lit("', whose mark may be decimal or for thousands; save it without grouping"))
            .otherwise(pl.lit("', not a number"))
        )
        worded = pl.lit(f"{cells.name} is '") + cell.str.slice(0, 40) + cause
        return as_text(cells).to_frame("cell").select(worded).to_series()

    def _spelled_out(self, cell: pl.Expr) -> pl.Expr:
        cell = cell.str.normalize("NFKC").str.replace("−", "-", literal=True)
        unit = pl.when(cell.str.ends_with("%")).then(100).otherwise(1)
        cell = cell.str.strip_suffix("%").str.strip_chars_end()
        spaced = cell.str.contains(_SPACED)
        cell = pl.when(spaced).then(cell.str.replace_all(_GROUP_SPACE, "")).otherwise(cell)
        by_point = cell.str.replace_all(",", "", literal=True)
        by_comma = cell.str.replace_all(".", "", literal=True).str.replace(",", ".", literal=True)
        if self.mark:
            ambiguous = by_comma if self.mark == "," else by_point
        else:
            ambiguous = pl.when(self.point_is_usual).then(cell).otherwise(None)
        return (
            pl.when(cell.str.contains(_AMBIGUOUS))
            .then(ambiguous)
            .when(cell.str.contains(_SPELLED_WITH["."]))
            .then(by_point)
            .when(cell.str.contains(_SPELLED_WITH[","]))
            .then(by_comma)
            .otherwise(cell.str.to_lowercase().replace({"true": "1", "false": "0"}))
            .cast(pl.Float64, strict=False)
        ) / unit
