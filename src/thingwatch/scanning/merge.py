"""Reads rotated captures and logs in time order, as one network's traffic."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress

from thingwatch.core.errors import InputError, cause_of
from thingwatch.core.file_types import FileType
from thingwatch.core.jit import Records
from thingwatch.core.progress import Progress
from thingwatch.core.source import open_source
from thingwatch.core.summary import Summary
from thingwatch.core.text import counted
from thingwatch.core.verdict import FileVerdict, unreadable
from thingwatch.traffic.meter.meter import Meter
from thingwatch.traffic.readers.sources import capture_flows, first_time, last_flows, log_flows


class Merged:
    """Iterate it for flows. One meter spans the captures, so no flow is cut between two."""

    def __init__(self, names: Sequence[str], summary: Summary, folder: str = "") -> None:
        self.errors: list[FileVerdict] = []
        self.read: list[str] = []
        self._names = sorted(names, key=lambda name: start_of(os.path.join(folder, name)))
        self._summary = summary
        self._folder = folder

    @property
    def name(self) -> str:
        return merged_name(self.read)

    def __iter__(self) -> Iterator[Records]:
        meter = Meter()
        with Progress("merging", len(self._names)) as progress:
            for done, name in enumerate(self._names):
                try:
                    yield from self._flows_of(name, meter, done, progress)
                    self.read.append(name)
                except (InputError, OSError) as error:
                    self.errors.append(unreadable(name, cause_of(error)))
        if self.read:
            yield from last_flows(meter, self.name, self._summary)

    def _flows_of(
        self, name: str, meter: Meter, done: int, progress: Progress
    ) -> Iterator[Records]:
        with open_source(name, self._folder) as source:
            is_capture, summary = source.file_type == FileType.CAPTURE, self._summary
            for flows in (
                capture_flows(source, meter, summary) if is_capture else log_flows(source, summary)
            ):
                yield flows
                progress.update(done + source.position / (source.size or float("inf")))


def merged_name(names: Sequence[str]) -> str:
    first, *rest = names
    return f"{first} and {counted(len(rest), 'more file')}" if rest else first


def start_of(name: str) -> int:
    """A pipe can be read only once, so it goes first. A bad file is reported when it is read."""
    with suppress(InputError, OSError):
        if os.path.isfile(name):
            with open_source(name) as source:
                return first_time(source)
    return 0
