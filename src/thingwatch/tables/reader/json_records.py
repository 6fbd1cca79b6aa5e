"""JSON records as a table: one object, a list of them, or one after another."""

import json
import re
from collections.abc import Iterator
from typing import IO, Any

import polars as pl

from thingwatch.core.errors import InputError
from thingwatch.core.names import column_names

MAX_JSON_BYTES = 64 << 20
MAX_CELLS = 50_000_000
_START = re.compile(rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"')
_SPACE = re.compile(r"\s*")


def is_json(head: bytes) -> bool:
    return bool(_START.match(head))


def read_records(stream: IO[bytes]) -> pl.DataFrame:
    """Every cell as text. The keys of nested objects are joined by dots."""
    stored = stream.read(MAX_JSON_BYTES + 1)
    if len(stored) > MAX_JSON_BYTES:
        raise InputError(f"JSON over {MAX_JSON_BYTES >> 20} MiB is not read; save it as CSV")
    try:
        rows = [dict(_cells(record)) for record in _records(stored.decode("utf-8-sig", "replace"))]
    except (ValueError, RecursionError) as error:
        raise InputError(f"its JSON is damaged: {error}") from error
    keys = list(dict.fromkeys(key for row in rows for key in row))
    if len(keys) * len(rows) > MAX_CELLS:
        raise InputError(f"its JSON records make over {MAX_CELLS:,} cells; save it as CSV")
    return pl.DataFrame(
        pl.Series(name, [row.get(key) for row in rows], pl.String)
        for name, key in zip(column_names(keys), keys, strict=True)
    )


def _records(text: str) -> Iterator[Any]:
    decoder, at = json.JSONDecoder(), 0
    while (space := _SPACE.match(text, at)) and space.end() < len(text):
        value, at = decoder.raw_decode(text, space.end())
        yield from value if isinstance(value, list) else [value]


def _cells(record: Any, prefix: str = "") -> Iterator[tuple[str, str | None]]:
    if not isinstance(record, dict):
        raise ValueError(f"{str(record)[:40]!r} is not an object")
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _cells(value, _valid(f"{prefix}{key}."))
        else:
            yield _valid(prefix + key), None if value is None else _valid(str(value))


def _valid(text: str) -> str:
    """JSON can spell half of a surrogate pair, which Polars refuses."""
    return text.encode(errors="replace").decode()
