"""Reads a block of JSON lines, some of which may be broken."""

import json
from collections.abc import Mapping

import polars as pl

from thingwatch.inputs.logs.columns import BROKEN, SOUND

Schema = Mapping[str, pl.DataType | type[pl.DataType]]


def read_json_lines(block: bytes, schema: Schema) -> pl.DataFrame:
    """A row for each line that is not blank. A broken line's row is empty, and not `SOUND`."""
    schema = {**schema, BROKEN: pl.Boolean}
    try:
        frame = pl.read_ndjson(block, schema=schema, ignore_errors=True)
    except pl.exceptions.PolarsError:
        lines = [_mended(line) for line in block.split(b"\n") if line.strip()]
        frame = pl.read_ndjson(b"\n".join(lines), schema=schema, ignore_errors=True)
    return frame.with_columns(pl.col(BROKEN).is_null().alias(SOUND)).drop(BROKEN)


def _mended(line: bytes) -> bytes:
    try:
        text = line.decode(errors="replace").strip(" \t\r,[]")  # also a list with a row a line
        fields = json.loads(text, parse_constant=str, parse_float=str, parse_int=str)
        if isinstance(fields, dict):
            return json.dumps(fields, ensure_ascii=False).encode(errors="replace")
    except (ValueError, RecursionError):
        pass
    return json.dumps({BROKEN: True}).encode()
