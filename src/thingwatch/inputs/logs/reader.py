"""Reads any flow log into batches of flows."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Protocol

import polars as pl

from thingwatch.core.ahead import ahead
from thingwatch.core.errors import InputError
from thingwatch.core.jit import Records
from thingwatch.core.summary import Summary
from thingwatch.core.text import counted
from thingwatch.inputs.forms import Form
from thingwatch.inputs.logs.columns import BROKEN
from thingwatch.inputs.logs.eve import Eve
from thingwatch.inputs.logs.lines import line_blocks
from thingwatch.inputs.logs.rows import Rows
from thingwatch.inputs.logs.zeek_json import ZeekJson
from thingwatch.inputs.logs.zeek_text import ZeekText
from thingwatch.inputs.source import Source


class Dialect(Protocol):
    passed_over: Counter[str]

    def rows(self, block: bytes) -> Iterator[pl.DataFrame]: ...
    def why_nothing(self) -> str: ...


class LogParser:
    """Parses the blocks of one log in order, keeping count of what it leaves out."""

    def __init__(self, form: Form, head: bytes, with_labels: bool = False) -> None:
        self._dialect: Dialect = ZeekText(with_labels)
        if form == Form.EVE:
            self._dialect = Eve()
        elif form == Form.ZEEK_JSON:
            self._dialect = ZeekJson(head, with_labels)
        self._flows = self._broken = 0
        self._fault: str | None = None

    def parse(self, blocks: Iterable[bytes]) -> Iterator[tuple[Records, pl.Series | None]]:
        """Flows, with their labels if those were asked for and the log has them."""
        for text in ahead((text for block in blocks for text in self._dialect.rows(block)), 1):
            rows = Rows(text)
            flows = rows.flows()
            self._flows += len(flows)
            self._broken += len(text) - len(flows)
            self._fault = self._fault or rows.fault
            if len(flows):
                yield flows, text["label"].filter(rows.sound) if "label" in text.columns else None

    def report(self, name: str, summary: Summary) -> None:
        """Add the counts to `summary`, and raise if no line held a flow."""
        left_out = self._dialect.passed_over + Counter({BROKEN: self._broken})
        summary.read += self._flows + left_out.total()
        summary.skipped += left_out
        if not self._flows:
            all_broken = self._broken and self._broken == left_out.total()
            raise InputError(
                f"no line could be read: {self._fault}"
                if all_broken
                else self._dialect.why_nothing()
            )
        if self._broken:
            lines = counted(self._broken, BROKEN)
            summary.notes.append(f"{name}: {lines} left out (first: {self._fault})")


def read_log(
    source: Source, summary: Summary, with_labels: bool = False
) -> Iterator[tuple[Records, pl.Series | None]]:
    parser = LogParser(source.form, source.head, with_labels)
    yield from parser.parse(line_blocks(source))
    parser.report(source.name, summary)
    if source.damage:
        summary.skip("cut short")
        summary.notes.append(f"{source.name}: {source.damage}; the rest was not read")
