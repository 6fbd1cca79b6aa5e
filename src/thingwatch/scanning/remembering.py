"""`scan --state`: traffic is judged against the baselines of a state folder, and adds to them."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from thingwatch.core.source import Source
from thingwatch.core.summary import Summary
from thingwatch.core.verdict import Result
from thingwatch.scanning.traffic import TrafficJudge
from thingwatch.store.database import Database, StateInUseError
from thingwatch.store.marks import Scanned, get_mark
from thingwatch.store.memory import Memory
from thingwatch.store.retention import Retention, drop_old, make_room
from thingwatch.traffic.monitor import Monitor
from thingwatch.traffic.readers.logs.folders import networks_in
from thingwatch.traffic.readers.networks import MergedInputs, start_of


def judge_with_state(
    judge: TrafficJudge, names: Sequence[str], merge: bool, folder: Path, summary: Summary
) -> list[Result]:
    """Inputs are read in time order. While a watch has the folder, nothing is added to it."""
    database, is_writer = _opened(folder)
    if not is_writer:
        summary.notes.append(f"{folder} is in use, so its baselines were read but not added to")
    results: list[Result] = []
    with database:
        memory = Memory(database)
        memory.incidents.is_silent = True
        scanned = get_mark(database, Scanned) or Scanned()
        ordered = sorted(names, key=start_of)
        for group in [ordered] if merge else networks_in(ordered):
            own = Summary()
            monitor = judge.monitor(memory)
            results += _judged(monitor, group, scanned, own)
            summary.add(own)
            if is_writer:
                memory.save(scanned, is_last=True)
        if is_writer:
            retention = get_mark(database, Retention) or Retention()
            drop_old(database, retention)
            make_room(database, retention)
    return results


def _opened(folder: Path) -> tuple[Database, bool]:
    with suppress(StateInUseError):
        return Database(folder, writer=True), True
    return Database(folder), False


def _judged(
    monitor: Monitor, names: Sequence[str], scanned: Scanned, summary: Summary
) -> Iterator[Result]:
    inputs, digests = MergedInputs(names, summary), []

    def note(source: Source) -> None:
        digests.append(_digest(source))
        monitor.count_after(max(scanned.until.get(digest, 0) for digest in digests))

    for batch in inputs.batches(True, note):
        monitor.add(batch)
    yield from inputs.errors
    if inputs.read:
        yield from monitor.verdicts(inputs.name, summary)
    for digest in digests:
        scanned.note(digest, monitor.latest)


def _digest(source: Source) -> str:
    source.read_head(whole=True)  # a pipe's may be a bare header, which other captures share
    return hashlib.blake2s(source.head, digest_size=8).hexdigest()
