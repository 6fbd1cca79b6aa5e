"""Reads one or several captures and logs as the traffic of one network."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from thingwatch.core.errors import InputError, cause_of
from thingwatch.core.progress import Progress
from thingwatch.core.source import Source, open_source
from thingwatch.core.summary import Summary
from thingwatch.core.text import counted
from thingwatch.core.verdict import FileVerdict, unreadable
from thingwatch.traffic.batch import Batch
from thingwatch.traffic.readers.metering import Reading, metered
from thingwatch.traffic.readers.sources import first_time, readings_of


class MergedInputs:
    """Files in time order. One meter spans the captures, so no flow is cut between two.

    Once the batches run out, `read` names the inputs that gave some and `errors` the others.
    """

    def __init__(self, names: Sequence[str], summary: Summary, folder: str = "") -> None:
        self.errors: list[FileVerdict] = []
        self.read: list[str] = []
        self._names = sorted(names, key=lambda name: start_of(os.path.join(folder, name)))
        self._summary = summary
        self._folder = folder

    @property
    def name(self) -> str:
        first, *rest = self.read or self._names
        return f"{first} and {counted(len(rest), 'more file')}" if rest else first

    def batches(
        self, interim: bool = False, on_open: Callable[[Source], None] | None = None
    ) -> Iterator[Batch]:
        return metered(self._readings(on_open), self.name, self._summary, interim=interim)

    def _readings(self, on_open: Callable[[Source], None] | None) -> Iterator[Reading]:
        with Progress("merging", len(self._names)) as progress:
            for done, name in enumerate(self._names):
                try:
                    with open_source(name, self._folder) as source:
                        if on_open:
                            on_open(source)
                        for reading in readings_of(source, self._summary):
                            yield reading
                            progress.update(done + source.position / (source.size or float("inf")))
                    self.read.append(name)
                except (InputError, OSError) as error:
                    self.errors.append(unreadable(name, cause_of(error)))


def start_of(name: str) -> int:
    """A pipe can be read only once, so it goes first. A bad file is reported when it is read."""
    with suppress(InputError, OSError):
        if os.path.isfile(name):
            with open_source(name) as source:
                return first_time(source)
    return 0
