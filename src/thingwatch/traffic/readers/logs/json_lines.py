"""Blocks of JSON lines, some of which may be broken, to lines of tab-separated cells."""

import json
from collections.abc import Mapping

import polars as pl

from thingwatch.traffic.readers.logs.columns import COLUMNS, LABELS, Layout

Schema = Mapping[str, pl.DataType]


def read_json_lines(block: bytes, schema: Schema) -> tuple[pl.DataFrame, int]:
    """A row for each object, and the number of lines that are neither blank nor an object."""
    try:
        return pl.read_ndjson(block, schema=schema, ignore_errors=True), 0
    except pl.exceptions.PolarsError:
        lines = [_mended(line) for line in block.split(b"\n") if line.strip()]
    sound = b"\n".join(filter(None, lines))
    frame = (
        pl.read_ndjson(sound, schema=schema, ignore_errors=True)
        if sound
        else pl.DataFrame(schema=schema)
    )
    return frame, lines.count(None)


def as_lines(rows: pl.DataFrame, block: bytes) -> tuple[bytes, Layout]:
    """`rows` has Zeek's names, and came from `block`."""
    if b"\\" in block:  # only an escape can put a tab or a newline into a value
        rows = rows.with_columns(pl.col(pl.String).str.replace_all(r"\p{Cc}", " "))
    # The first cell keeps a row from looking blank or like a comment.
    marked = rows.select(pl.repeat(0, pl.len()).alias("mark"), pl.all())
    text = marked.write_csv(separator="\t", include_header=False, quote_style="never")
    names = marked.columns
    places = {name: names.index(name) for name in COLUMNS if name in names}
    labels = tuple(names.index(name) for name in LABELS if name in names)
    return text.encode(), Layout("\t", len(names), places, labels)


def _mended(line: bytes) -> bytes | None:
    try:
        text = line.decode(errors="replace")
        fields = json.loads(text, parse_constant=str, parse_float=str, parse_int=str)
        if isinstance(fields, dict):
            return json.dumps(fields, ensure_ascii=False).encode(errors="replace")
    except (ValueError, RecursionError):
        pass
    return None
