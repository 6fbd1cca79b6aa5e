"""Floods that need little bandwidth: requests that never end, and tiny IP fragments."""

from collections.abc import Iterator

from thingwatch.core.jit import Record, Records, kernel, rare_step
from thingwatch.core.mixing import mix
from thingwatch.core.slots import digest
from thingwatch.traffic.analyzers.analyzer import Analyzer, Context
from thingwatch.traffic.distinct import count_distinct
from thingwatch.traffic.findings import UNLESS_YOURS, Confidence, Finding, Rule, graded
from thingwatch.traffic.labels import FLOOD
from thingwatch.traffic.records import MINUTE, SECOND, TCP
from thingwatch.traffic.tallies import (
    Tallies,
    common_fields,
    count_event,
    new_tallies,
    reach_level,
    restart,
    tally_for,
    tally_row,
)

MAX_PAIRS = 1 << 12
REQUESTS, FRAGMENTS = range(2)
HELD_REQUESTS, CERTAIN_REQUESTS, AT_ONCE = 50, 100, 25
HELD, MOST_SENT, ERROR_PAGE = 15 * SECOND, 16384, 700  # a server gives up with a short page
MANY_FRAGMENTS, CERTAIN_FRAGMENTS, FRAGMENT_RATE = 500, 2000, 50
TINY_FRAGMENT = 256  # bytes; a datagram that is merely too large gives full ones
PAUSE = 5 * MINUTE

SLOW_REQUESTS = Rule(
    id="slow-requests",
    label=FLOOD,
    title="Holds many connections open with unfinished requests",
    wording="{count:,} connections {place} held open with unfinished requests, {over}",
    advice=UNLESS_YOURS,
    technique="T1499.002",
    has_victim=True,
    harms_anyway=True,
    needs_times=True,
    needs_every_packet=True,
    suppresses=("dos", "retries", "dead-controller", "beacon", "repeated-sessions"),
)
FRAGMENT_FLOOD = Rule(
    id="fragment-flood",
    label=FLOOD,
    title="Floods one host with tiny IP fragments",
    wording="{count:,} tiny IP fragments {place} {over}",
    advice=UNLESS_YOURS,
    technique="T1499",
    has_port=False,
    has_victim=True,
    needs_times=True,
    suppresses=("dos",),
)
_ROW = tally_row(kind="i8", open_time="i8")


class Exhaustion(Analyzer):
    rules = (SLOW_REQUESTS, FRAGMENT_FLOOD)  # by kind

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._ended, self._interim = (
            new_tallies(_ROW, context.capacity(MAX_PAIRS)) for _ in range(2)
        )

    def add_flows(self, flows: Records, contacts: Records) -> None:
        _add(self._ended, flows, contacts, False)
        if self.context.is_live:
            _add(self._interim, flows, contacts, True)

    def findings(self, final: bool) -> Iterator[Finding]:
        for tallies in (self._interim, self._ended):
            for row in tallies.to_report(final):
                kind, confidence = int(row["kind"]), Confidence(row["level"])
                probable = MANY_FRAGMENTS if kind == FRAGMENTS else HELD_REQUESTS
                yield Finding(
                    rule=self.rules[kind],
                    confidence=confidence,
                    score=graded(
                        row["count"], probable, 3 * probable, confidence == Confidence.CERTAIN
                    ),
                    **common_fields(row),
                    innocent_cause=None
                    if confidence == Confidence.CERTAIN
                    else "a server that hangs",
                    is_interim=tallies is self._interim,
                )


@kernel
def _add(pairs: Tallies, flows: Records, contacts: Records, interim: bool) -> None:
    for at in range(len(flows)):
        flow, contact = flows[at], contacts[at]
        if contact.is_interim != interim:
            continue
        if (
            flow.fragments
            and flow.orig.ip_bytes + flow.resp.ip_bytes <= TINY_FRAGMENT * flow.fragments
        ):
            _count(pairs, flow, contact, FRAGMENTS)
        elif (
            flow.protocol == TCP
            and contact.is_opened
            and not (contact.is_turned or contact.is_one_way)
        ):
            is_unanswered = flow.resp.payload_bytes <= (
                ERROR_PAGE if flow.has_unfinished_request else 0
            )
            is_request = 0 < flow.orig.payload_bytes <= MOST_SENT
            is_held = flow.duration >= HELD or (interim and flow.has_unfinished_request)
            if is_unanswered and is_request and (is_held or flow.has_unfinished_request):
                _count(pairs, flow, contact, REQUESTS)


@rare_step
def _count(pairs: Tallies, flow: Record, contact: Record, kind: int) -> None:
    source, target = contact.source, contact.target
    port = target.port if kind == REQUESTS else -1
    key = digest(pairs.slots, contact.source_lineage, mix(target.high, target.low), port)
    row = tally_for(pairs, key, source, target, contact.start)
    if not row.level and contact.start - row.end > PAUSE:
        restart(pairs, row, source, target, contact.start)
    row.kind, row.protocol = kind, contact.protocol
    count_event(row, contact.start, contact.end)
    span = max(SECOND, row.end - row.start)
    if kind == FRAGMENTS:
        row.count += flow.fragments - 1
        holds = row.count >= MANY_FRAGMENTS and row.count * SECOND >= FRAGMENT_RATE * span
        is_certain = row.count >= CERTAIN_FRAGMENTS
    else:
        count_distinct(pairs.seen, row, 0, source.port)
        row.open_time += (
            max(SECOND, flow.duration) if flow.has_unfinished_request else flow.duration
        )
        holds = row.distinct >= HELD_REQUESTS and row.open_time >= AT_ONCE * span
        is_certain = row.count >= CERTAIN_REQUESTS and flow.has_unfinished_request
    reach_level(pairs, row, holds * (1 + is_certain), contact.end)
