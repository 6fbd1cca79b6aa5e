"""Reads any flow log into batches of flows."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Protocol

import numpy as np

from thingwatch.core.errors import InputError
from thingwatch.core.file_types import FileType
from thingwatch.core.jit import Records
from thingwatch.core.source import Source
from thingwatch.core.summary import Summary
from thingwatch.core.text import counted
from thingwatch.traffic.batch import Batch
from thingwatch.traffic.meter.meter import BATCH_FLOWS
from thingwatch.traffic.readers.logs import rows
from thingwatch.traffic.readers.logs.columns import BROKEN, COLUMNS, Layout
from thingwatch.traffic.readers.logs.lines import line_blocks
from thingwatch.traffic.readers.logs.zeek_text import ZeekText
from thingwatch.traffic.records import FLOW

_JSON_LIST = re.compile(rb"\s*\[")
MALFORMED = "a line is cut short or malformed"

LabelledFlows = tuple[
    Records, list[str] | None
]  # flows, and their labels if asked for and in the log


class Dialect(Protocol):
    passed_over: Counter[str]

    def lines(self, block: bytes) -> Iterator[tuple[bytes, Layout]]: ...
    def why_nothing(self) -> str: ...


def _dialect_of(file_type: FileType, head: bytes) -> Dialect:
    if file_type == FileType.ZEEK_TEXT:
        return ZeekText()
    if _JSON_LIST.match(head):
        raise InputError("the JSON is not one object a line; convert it with jq -c '.[]'")
    from thingwatch.traffic.readers.logs import (
        eve,
        zeek_json,  # only JSON needs Polars
    )

    return eve.Eve() if file_type == FileType.EVE else zeek_json.ZeekJson(head)


class LogParser:
    """Parses the blocks of one log in order, keeping count of what it leaves out."""

    def __init__(self, file_type: FileType, head: bytes, with_labels: bool = False) -> None:
        self._dialect = _dialect_of(file_type, head)
        self._with_labels = with_labels
        self._flows = self._broken = self._guessed = 0
        self._fault: str | None = None

    def parse(self, blocks: Iterable[bytes]) -> Iterator[LabelledFlows]:
        for block in blocks:
            for lines, layout in self._dialect.lines(block):
                yield from self._parse_lines(
                    lines if lines.endswith(b"\n") else lines + b"\n", layout
                )

    def report(self, name: str, summary: Summary) -> None:
        """Add the counts to `summary`, and raise if no line held a flow."""
        left_out = self._dialect.passed_over + Counter({BROKEN: self._broken})
        summary.read += self._flows + left_out.total()
        summary.skipped += left_out
        broken, fault = left_out[BROKEN], self._fault or MALFORMED
        if not self._flows:
            is_broken = self._broken or 0 < broken == left_out.total()
            raise InputError(
                f"no line could be read: {fault}" if is_broken else self._dialect.why_nothing()
            )
        if self._guessed:
            summary.notes.append(
                f"{name}: {counted(self._guessed, 'flow')} had no packet count or no duration, "
                "so a flood within one of them would not show"
            )
        if broken:
            summary.notes.append(f"{name}: {counted(broken, BROKEN)} left out (first: {fault})")

    def _parse_lines(self, lines: bytes, layout: Layout) -> Iterator[LabelledFlows]:
        parsers = np.zeros(1, rows.PARSER)
        parser, text = parsers[0], np.frombuffer(lines, np.uint8)
        parser["separator"], parser["width"] = ord(layout.separator), layout.width
        parser["first_fault"], parser["columns"] = rows.NO_FAULT, rows.UNUSED
        parser["columns"][list(layout.places.values())] = list(map(COLUMNS.index, layout.places))
        room = min(BATCH_FLOWS, len(lines))
        while parser["at"] < len(lines):
            flows, starts, parser["flows"] = np.empty(room, FLOW), np.empty(room, np.int64), 0
            rows.parse_lines(text, parsers, flows, starts)
            if count := int(parser["flows"]):
                self._flows += count
                has_labels = self._with_labels and layout.label_places
                yield flows[:count], _labels(lines, starts[:count], layout) if has_labels else None
        self._broken += int(parser["broken"])
        self._guessed += int(parser["guessed"])
        if self._fault is None and parser["first_fault"] >= 0:
            name = COLUMNS[parser["first_fault"]]
            cell = lines[parser["fault_start"] : parser["fault_end"]][:40].decode(errors="replace")
            self._fault = f"{name} cannot be {cell!r}" if cell else f"{name} is missing"


def _labels(lines: bytes, starts: Records, layout: Layout) -> list[str]:
    labels = []
    for start in starts.tolist():
        cells = (
            lines[start : lines.index(b"\n", start)]
            .decode(errors="replace")
            .split(layout.separator)
        )
        labels.append(" ".join(cells[place].strip() for place in layout.label_places))
    return labels


def log_batch(flows: Records) -> Batch:
    now = int((flows["start"] + flows["duration"]).max(initial=0))
    return Batch(now=now, flows=flows, read=len(flows))


def read_log(
    source: Source, summary: Summary, with_labels: bool = False
) -> Iterator[LabelledFlows]:
    parser = LogParser(source.file_type, source.head, with_labels)
    yield from parser.parse(line_blocks(source))
    parser.report(source.name, summary)
    if source.damage:
        summary.skip("cut short")
        summary.unread_share = max(summary.unread_share, source.unread_share())
        summary.notes.append(f"{source.name}: {source.damage}; the rest was not read")
