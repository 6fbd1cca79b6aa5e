"""The output formats by name."""

from enum import StrEnum
from typing import Protocol, TextIO

from thingwatch.core.summary import Summary
from thingwatch.core.verdict import Result


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"
    JSONL = "jsonl"
    CSV = "csv"


class Writer(Protocol):
    def write(self, result: Result) -> None: ...
    def finish(self, summary: Summary) -> None: ...


def writer_of(name: Format, out: TextIO) -> Writer:
    from thingwatch.outputs import csv_rows, json_lines, text

    if name == Format.TEXT:
        return text.TextWriter(out)
    if name == Format.JSON:
        return json_lines.JsonWriter(out.buffer)
    return (csv_rows.CsvWriter if name == Format.CSV else json_lines.JsonLinesWriter)(out.buffer)
