"""Clients that ask a web server for path after path that it does not have."""

from dataclasses import dataclass, field

from thingwatch.core.jit import Record, Records
from thingwatch.core.recent import Recent
from thingwatch.traffic.analyzers.analyzer import Context
from thingwatch.traffic.analyzers.event_analyzer import EventAnalyzer, ends_of
from thingwatch.traffic.batch import Batch
from thingwatch.traffic.devices.passive_dns import are_addresses
from thingwatch.traffic.findings import UNLESS_YOURS, Confidence, Rule
from thingwatch.traffic.labels import SCAN
from thingwatch.traffic.readers.batch_parts import rows_at
from thingwatch.traffic.records import MINUTE

MAX_PAIRS = 1024
PATHS, WITHIN = 100, 5 * MINUTE
NOT_FOUND = 404
COMPARED_FROM, MISSING_SHARE = 20, 0.8  # paths; a media player finds most of what it asks for

PATH_SCAN = Rule(
    id="path-scan",
    label=SCAN,
    title="Tries hundreds of paths on a web server",
    wording="{count:,} requests {place} for paths that do not exist, {over}",
    advice=UNLESS_YOURS,
    technique="T1595.003",
    has_victim=True,
    can_be_usual=True,
    needs_times=True,
)


@dataclass(slots=True)
class _Misses:
    start: int
    missed: int = 0
    responses: int = 0
    paths: set[int] = field(default_factory=set)  # hashed, and no more than make a scan


class PathScans(EventAnalyzer):
    rules = (PATH_SCAN,)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._misses = Recent[tuple[int, ...], _Misses](MAX_PAIRS)

    def add_events(self, batch: Batch) -> None:
        if not len(missed := rows_at(batch.http, batch.http["status_code"] == NOT_FOUND)):
            return
        # Maps, players and package managers miss many paths too, on sites that they name.
        is_by_address = are_addresses(batch.text, missed["host"])
        compared = set()
        for response in missed[is_by_address | self.context.is_home(missed["resp"])]:
            client, server = ends_of(response)
            key, time = (*client.address, *server), int(response["time"])
            misses = self._misses.get(key)
            if misses is None or (len(misses.paths) < PATHS and time - misses.start > WITHIN):
                misses = _Misses(time)
            self._misses[key] = misses
            if len(misses.paths) >= COMPARED_FROM and key not in compared:
                compared.add(key)
                _compare(misses, batch.http, response)
            if misses.missed < MISSING_SHARE * misses.responses and len(misses.paths) < PATHS:
                continue
            if len(misses.paths) == PATHS:
                self.report_event(PATH_SCAN, Confidence.PROBABLE, response)
                continue
            misses.paths.add(hash(batch.bytes_of(response["uri"]).partition(b"?")[0]))
            if len(misses.paths) == PATHS:
                self.report_event(
                    PATH_SCAN, Confidence.PROBABLE, response, count=PATHS, start=misses.start
                )


def _compare(misses: _Misses, http: Records, response: Record) -> None:
    """Count what else this client got from this server."""
    same = http["is_response"] & (http["orig"]["low"] == response["orig"]["low"])
    statuses = http["status_code"][same & (http["resp"]["low"] == response["resp"]["low"])]
    misses.missed += int((statuses == NOT_FOUND).sum())
    misses.responses += len(statuses)
