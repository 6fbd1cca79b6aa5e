"""Zeek logs with a JSON object a line."""

import re
from collections import Counter
from collections.abc import Iterator

import polars as pl

from thingwatch.inputs.logs.columns import COLUMNS, LABELS, OUTCOME, SOUND, known_name
from thingwatch.inputs.logs.json_lines import read_json_lines
from thingwatch.inputs.logs.zeek_text import OTHER_LOG

_KEY = re.compile(rb'"([\w. -]{1,40})"\s*:')
_NESTED = ("orig_h", "orig_p", "resp_h", "resp_p")


class ZeekJson:
    """Unset fields are left out of a line, so the first lines show only how names are spelled."""

    def __init__(self, head: bytes, with_labels: bool) -> None:
        self.passed_over: Counter[str] = Counter()
        keys = {key.decode() for key in _KEY.findall(head)}
        self._labels = LABELS if with_labels else ()
        spelled = {known_name(key): key for key in sorted(keys)}
        self._keys = {name: spelled.get(name, name) for name in COLUMNS + self._labels}
        self._is_nested = {"id", "orig_h"} <= keys

    def rows(self, block: bytes) -> Iterator[pl.DataFrame]:
        schema: dict[str, pl.DataType] = dict.fromkeys(self._keys.values(), pl.String())
        columns = {name: pl.col(key) for name, key in self._keys.items()}
        if self._is_nested:
            schema["id"] = pl.Struct(dict.fromkeys(_NESTED, pl.String))
            columns |= {f"id.{name}": pl.col("id").struct.field(name) for name in _NESTED}
        if self._labels:
            parts = [columns.pop(name) for name in self._labels]
            columns["label"] = pl.concat_str(parts, separator=" ", ignore_nulls=True)
        frame = read_json_lines(block, schema).select(SOUND, **columns)
        flows = frame.filter(pl.any_horizontal(pl.col(OUTCOME).is_not_null()) | ~pl.col(SOUND))
        self.passed_over[OTHER_LOG] += len(frame) - len(flows)
        yield flows

    def why_nothing(self) -> str:
        return "not a Zeek conn.log: no line is an object with conn_state or resp_pkts"
