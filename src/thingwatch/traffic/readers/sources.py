"""Any capture or flow log, as batches of flow records."""

from collections.abc import Iterable, Iterator

from thingwatch.core.ahead import ahead
from thingwatch.core.errors import InputError
from thingwatch.core.file_types import FileType, why_not_traffic
from thingwatch.core.jit import Records
from thingwatch.core.source import Source
from thingwatch.core.summary import Summary
from thingwatch.core.text import counted
from thingwatch.traffic.meter.link import NOT_IP, REASONS
from thingwatch.traffic.meter.meter import MAX_OPEN_FLOWS, Meter
from thingwatch.traffic.readers.capture import CHUNK_BYTES, CaptureReader, PacketBatch
from thingwatch.traffic.readers.logs.columns import BROKEN
from thingwatch.traffic.readers.logs.reader import LogParser, read_log

SMALLEST_RECORD = 20  # bytes that a packet or a log line takes at the least
_UNREADABLE = (BROKEN, *(text for reason, text in REASONS.items() if reason != NOT_IP))


def most_flows(source: Source) -> int:
    """An upper bound, by which a small input gets small tables."""
    if source.size is None or source.compressed:
        return MAX_OPEN_FLOWS
    return source.size // SMALLEST_RECORD + 1


def first_time(source: Source) -> int:
    """Of its first packet or flow, which it reads."""
    if source.file_type == FileType.CAPTURE:
        return int(next(iter(CaptureReader(source, Summary()))).packets["time"][0])
    _require_traffic(source)
    parser = LogParser(source.file_type, source.head)
    head = source.head[: source.head.rfind(b"\n") + 1]
    # Rows are written as flows end, so a long flow starts well before its file does.
    ends = [(flows["start"] + flows["duration"]).min() for flows, _ in parser.parse([head])]
    return int(min(ends, default=0))


def unreadable_share(summary: Summary) -> float:
    """Of what may have been traffic. ARP and other logs' lines are known not to be."""
    unread = sum(summary.skipped[reason] for reason in _UNREADABLE)
    return max(
        summary.unread_share, unread / max(1, summary.read - summary.skipped.total() + unread)
    )


def read_flows(source: Source, summary: Summary) -> Iterator[Records]:
    """Flows in the order that they end. `summary` is complete when they run out."""
    if source.file_type != FileType.CAPTURE:
        yield from log_flows(source, summary)
        return
    meter = Meter(min(MAX_OPEN_FLOWS, most_flows(source)))
    yield from capture_flows(source, meter, summary)
    yield from last_flows(meter, source.name, summary)


def log_flows(source: Source, summary: Summary) -> Iterator[Records]:
    _require_traffic(source)
    for flows, _ in ahead(read_log(source, summary)):
        yield flows


def capture_flows(source: Source, meter: Meter, summary: Summary) -> Iterator[Records]:
    """The flows that end within a capture. The rest stay open in `meter`."""
    batches: Iterable[PacketBatch] = CaptureReader(source, summary)
    if source.size is None or source.size > CHUNK_BYTES:
        batches = ahead(batches)
    for batch in batches:
        yield from meter.feed(batch.packets)


def last_flows(meter: Meter, name: str, summary: Summary) -> Iterator[Records]:
    yield from (flows for flows in meter.finish() if len(flows))
    if meter.evicted:
        summary.notes.append(
            f"{name}: over {MAX_OPEN_FLOWS:,} flows were open at once, so "
            f"{counted(meter.evicted, 'flow')} were evicted: logged early, with no packet lost"
        )
    if meter.incomplete_datagrams:
        datagrams = counted(meter.incomplete_datagrams, "datagram")
        summary.notes.append(f"{name}: {datagrams} lacked fragments; the rest of each is counted")


def _require_traffic(source: Source) -> None:
    if not source.file_type.is_traffic:
        raise InputError(source.damage or why_not_traffic(source.file_type))
