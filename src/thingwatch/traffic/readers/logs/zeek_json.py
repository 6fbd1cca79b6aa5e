"""Zeek logs with a JSON object a line."""

import re
from collections import Counter
from collections.abc import Iterator

import polars as pl

from thingwatch.traffic.readers.logs.columns import (
    BROKEN,
    COLUMNS,
    LABELS,
    OTHER_LOG,
    OUTCOME,
    Layout,
    known_name,
)
from thingwatch.traffic.readers.logs.json_lines import as_lines, read_json_lines

_KEY = re.compile(rb'"([\w. -]{1,40})"\s*:')
_NESTED = ("orig_h", "orig_p", "resp_h", "resp_p")


class ZeekJson:
    """Unset fields are left out of a line, so the first lines show only how names are spelled."""

    def __init__(self, head: bytes) -> None:
        self.passed_over: Counter[str] = Counter()
        keys = Counter(key.decode() for key in _KEY.findall(head))
        spelled = {known_name(key): key for key, _ in reversed(keys.most_common())}
        names = (*COLUMNS, *(name for name in LABELS if name in spelled))
        self._columns = {name: pl.col(spelled.get(name, name)) for name in names}
        self._schema: dict[str, pl.DataType] = {
            spelled.get(name, name): pl.String() for name in names
        }
        if {"id", "orig_h"} <= keys.keys():
            self._schema["id"] = pl.Struct(dict.fromkeys(_NESTED, pl.String))
            self._columns |= {f"id.{name}": pl.col("id").struct.field(name) for name in _NESTED}

    def lines(self, block: bytes) -> Iterator[tuple[bytes, Layout]]:
        objects, broken = read_json_lines(block, self._schema)
        flows = objects.select(**self._columns).filter(
            pl.any_horizontal(pl.col(OUTCOME).is_not_null())
        )
        self.passed_over += Counter({OTHER_LOG: len(objects) - len(flows), BROKEN: broken})
        yield as_lines(flows, block)

    def why_nothing(self) -> str:
        return "not a Zeek conn.log: no line is an object with conn_state or resp_pkts"
