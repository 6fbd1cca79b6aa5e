"""A scan as one self-contained HTML page."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import chain, islice
from pathlib import Path

from thingwatch.core.atomic import atomic_file
from thingwatch.core.summary import Summary
from thingwatch.core.text import counted, duration_text
from thingwatch.core.verdict import DeviceVerdict, FileVerdict, Result, RowVerdicts, Status, Verdict
from thingwatch.outputs.file_listing import FileListing, is_listed_apart
from thingwatch.outputs.image_tree import image_trees
from thingwatch.outputs.pages import pages_in
from thingwatch.outputs.summary import verdict_counts

MOST_SHOWN = 2000  # of the clean subjects, and again of the gravest of the rest
TICKS = 5


@dataclass(frozen=True, slots=True)
class Timeline:
    devices: list[DeviceVerdict]
    start: datetime
    length: timedelta

    @classmethod
    def of(cls, devices: list[DeviceVerdict]) -> "Timeline":
        start = min(device.first_seen for device in devices)
        end = max(device.last_seen for device in devices)
        return cls(devices, start, max(end - start, timedelta(milliseconds=1)))

    def bar(self, start: datetime, end: datetime) -> str:
        """CSS that places a bar."""
        left, width = (start - self.start) / self.length, (end - start) / self.length
        return f"left:{left:.2%};width:{width:.2%}"

    @property
    def ticks(self) -> list[str]:
        moments = [self.start + self.length * at / (TICKS - 1) for at in range(TICKS)]
        if self.length < timedelta(seconds=TICKS):
            return [f"{moment:%M:%S.%f}"[:-3] for moment in moments]
        shape = "%b %d %H:%M" if self.length > timedelta(hours=12) else "%H:%M:%S"
        return [moment.strftime(shape) for moment in moments]

    @property
    def span(self) -> str:
        return f"{self.start:%Y-%m-%d %H:%M:%S} UTC, {duration_text(self.length.total_seconds())}"


class ReportWriter:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._files = FileListing()
        self._kept: dict[Status, list[Verdict]] = {status: [] for status in Status}

    def write(self, result: Result) -> None:
        if isinstance(result, FileVerdict):
            self._files.add(result)
        if isinstance(result, RowVerdicts):
            for status, kept in self._kept.items():
                if status != Status.CLEAN and len(kept) < MOST_SHOWN:
                    rows = result.rows.filter(result.rows["verdict"] == status.value)
                    kept += RowVerdicts(result.source, rows.head(MOST_SHOWN - len(kept)))
        elif len(self._kept[result.verdict]) < MOST_SHOWN:
            self._kept[result.verdict].append(result)

    def finish(self, summary: Summary) -> None:
        *graver, clean = self._kept.values()
        shown = [*islice(chain(*graver), MOST_SHOWN), *clean]
        devices: dict[str, list[DeviceVerdict]] = defaultdict(list)
        for verdict in shown:
            if isinstance(verdict, DeviceVerdict):
                devices[verdict.source].append(verdict)
        trees, others = image_trees([v for v in shown if not isinstance(v, DeviceVerdict)])
        template = pages_in("thingwatch.outputs").get_template("report.html.jinja")
        page = template.render(
            findings=[v for v in shown if isinstance(v, DeviceVerdict) and v.verdict.is_finding],
            timelines={source: Timeline.of(each) for source, each in devices.items()},
            others=others,
            trees=trees,
            listed_apart=self._files.sections(),
            is_listed_apart=is_listed_apart,
            hidden=summary.verdicts.total() - len(shown),
            counts=verdict_counts(summary),
            summary=summary,
            counted=counted,
        )
        with atomic_file(self._path) as draft:
            draft.write_text(page, encoding="utf-8")
