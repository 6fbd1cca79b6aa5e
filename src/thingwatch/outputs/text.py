"""Verdicts for a terminal: a table of devices for each input, and a line a file or row."""

from collections.abc import Sequence
from itertools import filterfalse, islice
from typing import TextIO

import typer

from thingwatch.core.summary import Summary
from thingwatch.core.text import counted, printable
from thingwatch.core.verdict import DeviceVerdict, FileVerdict, Result, RowVerdicts, Status, Verdict
from thingwatch.outputs.file_listing import FileListing, is_listed_apart
from thingwatch.outputs.summary import summary_lines

MOST_CLEAN_DEVICES = 40
MOST_ROWS = 100
COLOURS = {
    Status.MALICIOUS: "bright_red",
    Status.ATTACKED: "bright_magenta",
    Status.SUSPICIOUS: "yellow",
    Status.CLEAN: "green",
}
_HEADER = ("VERDICT", "DEVICE", "LABEL", "SCORE", "MAC", "FLOWS", "LAST SEEN (UTC)")
_VERDICT_WIDTH = max(map(len, Status))


class TextWriter:
    def __init__(self, out: TextIO) -> None:
        self._out = out
        self._devices: list[DeviceVerdict] = []
        self._files = FileListing()
        self._rows_shown = self._rows_flagged = 0

    def write(self, result: Result) -> None:
        is_device = isinstance(result, DeviceVerdict)
        if self._devices and not (is_device and result.source == self._devices[0].source):
            self._write_devices()
        if isinstance(result, DeviceVerdict):
            self._devices.append(result)
        elif isinstance(result, RowVerdicts):
            self._write_rows(result)
        elif isinstance(result, FileVerdict) and not self._files.shows(result):
            pass
        elif result.verdict != Status.ERROR:  # errors have their line on stderr
            digest = result.sha256 if isinstance(result, FileVerdict) else None
            self._write_line(result, result.subject + (f"  sha256:{digest}" if digest else ""))

    def finish(self, summary: Summary) -> None:
        if self._devices:
            self._write_devices()
        for line in self._files.closing_lines():
            self._echo(printable(line))
        if hidden := self._rows_flagged - self._rows_shown:
            self._echo(f"and {hidden:,} more not clean; --format csv lists every row")
        if set(+summary.verdicts) != {Status.ERROR}:
            self._echo("\n".join(summary_lines(summary)))

    def _write_devices(self) -> None:
        devices, self._devices = self._devices, []
        clean = [device for device in devices if device.verdict == Status.CLEAN]
        shown = devices[: len(devices) - len(clean) + MOST_CLEAN_DEVICES]
        rows = [_HEADER, *map(_cells, shown)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        padded = [
            [cell.ljust(width) for cell, width in zip(row, widths, strict=True)] for row in rows
        ]
        lines = [
            typer.style(printable(devices[0].source), bold=True),
            "  ".join(padded[0]).rstrip(),
        ]
        for device, (verdict, *cells) in zip(shown, padded[1:], strict=True):
            lines.append("  ".join([coloured(device.verdict, len(verdict)), *cells]))
            lines += _evidence_lines(device)
        if hidden := len(devices) - len(shown):
            lines.append(f"and {counted(hidden, 'more clean device')}; --format csv lists them")
        self._echo("\n".join(lines) + "\n")

    def _write_rows(self, verdicts: RowVerdicts) -> None:
        flagged = verdicts.rows.filter(verdicts.rows["verdict"] != Status.CLEAN.value)
        self._rows_flagged += len(flagged)
        for row in islice(RowVerdicts(verdicts.source, flagged), MOST_ROWS - self._rows_shown):
            self._rows_shown += 1
            self._write_line(row, f"{row.source} row {row.subject}")

    def _write_line(self, verdict: Verdict, name: str) -> None:
        status = coloured(verdict.verdict, _VERDICT_WIDTH)
        details = (part for part in (verdict.label, _score(verdict), name) if part)
        line = f"{status}  {printable('  '.join(details))}"
        self._echo("\n".join([line, *_evidence_lines(verdict)]))

    def _echo(self, text: str) -> None:
        typer.echo(text, self._out)  # drops the colours where `out` is no terminal


def _cells(device: DeviceVerdict) -> tuple[str, ...]:
    return (
        device.verdict.value,
        device.subject,
        device.label or "-",
        _score(device) or "-",
        device.mac or "-",
        f"{device.flows:,}",
        f"{device.last_seen:%Y-%m-%d %H:%M:%S}",
    )


def _score(verdict: Verdict) -> str:
    return "" if verdict.score is None else f"{verdict.score:.2f}"


def coloured(status: Status, width: int = 0) -> str:
    return typer.style(status.ljust(width), fg=COLOURS.get(status), bold=status.is_finding)


def aligned(rows: Sequence[Sequence[str]], indent: str = "") -> list[str]:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [indent + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def _evidence_lines(verdict: Verdict) -> list[str]:
    lines = []
    for item in filterfalse(is_listed_apart, verdict.evidence):
        label = f"{item.label}: " if item.label else ""
        since = f", from {item.start:%Y-%m-%d %H:%M:%S}" if item.start else ""
        lines.append(printable(f"    {label}{item.summary}{since}"))
    return lines
