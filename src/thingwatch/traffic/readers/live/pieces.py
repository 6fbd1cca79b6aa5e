"""Traffic as it arrives, piece by piece."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from thingwatch.core.file_types import FileType
from thingwatch.core.jit import Records
from thingwatch.core.source import Source
from thingwatch.core.summary import Summary
from thingwatch.traffic.protocols.listen import sightings_in
from thingwatch.traffic.readers.capture import CaptureReader
from thingwatch.traffic.readers.sources import log_flows


@dataclass(frozen=True, slots=True)
class Bookmark:
    """A place in a followed log. `check` is of the bytes before it, which a new file lacks."""

    path: str
    inode: int
    offset: int
    check: int
    header: str = ""  # of a Zeek text log, which goes on without one once it is truncated


class Packets(NamedTuple):
    packets: Records
    sightings: Sequence[Records]


class Flows(NamedTuple):
    batches: Sequence[Records]
    bookmark: Bookmark | None = None  # where a followed log goes on after them


Piece = Packets | Flows


def pieces_of(source: Source, summary: Summary) -> Iterator[Piece]:
    if source.file_type == FileType.CAPTURE:
        for batch in CaptureReader(source, summary):
            yield Packets(batch.packets, sightings_in(batch))
    else:
        for flows in log_flows(source, summary):
            yield Flows([flows])
