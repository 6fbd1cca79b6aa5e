"""Meters the packets in a stream of readings, so that only batches come out."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from thingwatch.core.summary import Summary
from thingwatch.core.text import counted
from thingwatch.traffic.batch import Batch
from thingwatch.traffic.meter.meter import MAX_OPEN_FLOWS, Meter
from thingwatch.traffic.readers.capture import PacketBatch


class Idle(NamedTuple):
    """A live source has nothing more for now: hand out what is ready, after this much silence."""

    microseconds: int = 0


Reading = PacketBatch | Batch | Idle


def metered(
    readings: Iterable[Reading],
    name: str,
    summary: Summary,
    capacity: int = MAX_OPEN_FLOWS,
    interim: bool = False,
) -> Iterator[Batch]:
    """One meter spans all the packets. Each `Idle` gives a batch, if only an empty one."""
    meter, now, read = None, 0, 0
    for reading in readings:
        if isinstance(reading, Batch):
            now = reading.now or now
            yield reading
        elif isinstance(reading, PacketBatch):
            meter = meter or Meter(capacity, interim)
            read += len(reading.packets)
            for flows in meter.feed(reading.packets):
                yield Batch(now=meter.now, flows=flows, read=read)
                read = 0
        elif meter:
            for flows in meter.idle(reading.microseconds):
                yield Batch(now=meter.now, flows=flows, read=read)
                read = 0
        else:
            now += reading.microseconds if now else 0
            yield Batch(now=now)
    if meter:
        now = meter.now
        for flows in meter.idle(0):
            yield Batch(now=now, flows=flows, read=read)
            read = 0
        yield from (Batch(now=now, flows=flows) for flows in meter.finish() if len(flows))
        summary.notes += (f"{name}: {note}" for note in _notes(meter))


def _notes(meter: Meter) -> Iterator[str]:
    if meter.evicted:
        yield (
            f"over {MAX_OPEN_FLOWS:,} flows were open at once, so "
            f"{counted(meter.evicted, 'flow')} were evicted: logged early, with no packet lost"
        )
    if meter.incomplete_datagrams:
        datagrams = counted(meter.incomplete_datagrams, "datagram")
        yield f"{datagrams} lacked fragments; the rest of each is counted"
