"""Gathers flagged windows into findings: one for each case of a behaviour, however long."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import lru_cache, reduce
from typing import NamedTuple

import numpy as np

from thingwatch.core.addresses import Address, address_of
from thingwatch.core.jit import Record
from thingwatch.traffic.analyzers.windows.features import Values
from thingwatch.traffic.analyzers.windows.rules import STEADY_SIZE
from thingwatch.traffic.analyzers.windows.signals import Behaviour, Signals
from thingwatch.traffic.contact import Count
from thingwatch.traffic.records import HOUR

MAX_FINDINGS = 4096
MAX_WINDOWS_KEPT = 32  # for each view of a finding; older ones are summed up
C2_HOURS = 6  # of retrying, with the internet up, after which an outage is no likely cause
POLLING_TIME = 6 * HOUR
MOSTLY_ECHOES = 0.5
_SUMMED = 0  # no window has this number


class Case(NamedTuple):
    behaviour: Behaviour
    source: Address | None
    target: Address | None
    port: int | None
    protocol: int | None


@dataclass(frozen=True, slots=True)
class Tally:
    """The numbers of one window, or the sum of several."""

    counts: Values
    distinct: int  # the most in any one window
    start: int
    end: int
    strong: int  # how many of the windows were
    windows: int = 1

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            self.counts + other.counts,
            max(self.distinct, other.distinct),
            min(self.start, other.start),
            max(self.end, other.end),
            self.strong + other.strong,
            self.windows + other.windows,
        )

    def count(self, *what: Count) -> int:
        return int(self.counts[list(what)].sum())


@dataclass(slots=True)
class Finding:
    case: Case
    example: Record  # one of its windows, for a source, a target and a protocol to quote
    score: float = 0.0
    is_changed: bool = False
    whole: Tally | None = None  # for a channel: all of its flows, flagged or not
    # By (whether early, view), then by window. A window that is scored again replaces itself.
    _tallies: dict[tuple[bool, int], dict[int, Tally]] = field(default_factory=dict)

    def record(self, window: Record, tally: Tally, early: bool) -> None:
        kept = self._tallies.setdefault((early, int(window["kind"])), {})
        if len(kept) >= MAX_WINDOWS_KEPT and window["number"] not in kept:
            oldest = min(kept.keys() - {_SUMMED})
            kept[_SUMMED] = (
                kept[_SUMMED] + kept.pop(oldest) if _SUMMED in kept else kept.pop(oldest)
            )
        kept[int(window["number"])] = tally

    @property
    def tally(self) -> Tally:
        """Views overlap, so this is the one that saw the most."""
        return max(
            self._sums(), key=lambda t: (t.count(Count.UNWANTED_PACKETS, Count.BRIEF), t.distinct)
        )

    @property
    def is_strong(self) -> bool:
        needed = C2_HOURS if self.case.behaviour == Behaviour.RETRYING else 1
        return any(tally.strong >= needed for tally in self._sums())

    @property
    def is_reflected(self) -> bool:
        """Its source may only be answering packets that were forged in the target's name."""
        tally = self.tally
        return tally.count(Count.ECHOES) > MOSTLY_ECHOES * tally.count(Count.FLOWS)

    @property
    def is_polling(self) -> bool:
        """One unchanging request for hours on end guesses nothing."""
        if self.case.behaviour != Behaviour.GUESSING:
            return False
        tally = self.tally
        sessions, sent, squares = tally.counts[[Count.BRIEF, Count.SENT, Count.SENT_SQUARES]]
        is_steady = squares * sessions <= sent**2 * (1 + STEADY_SIZE**2)
        return bool(
            is_steady and not tally.count(Count.GREETED) and tally.end - tally.start >= POLLING_TIME
        )

    def _sums(self) -> list[Tally]:
        return [reduce(Tally.__add__, kept.values()) for kept in self._tallies.values()]


class Findings:
    """When there are too many, hosts with the most findings lose their lowest-scoring ones."""

    def __init__(self) -> None:
        self.by_case: dict[Case, Finding] = {}
        self.dropped = 0

    def add(self, signals: Signals, early: bool = False) -> None:
        behaviour, strong = signals.behaviour, signals.strong
        if behaviour == Behaviour.RETRYING:
            strong = strong & ~signals.windows.is_offline
        for at in np.flatnonzero(signals.raised):
            framed = signals.windows.framed[at]
            window = framed["window"]
            case = _case_of(behaviour, window)
            if case not in self.by_case:
                self.by_case[case] = Finding(case, window.copy())
            finding = self.by_case[case]
            finding.is_changed = True
            finding.score = max(finding.score, float(signals.scores[at]))
            finding.record(window, _tally_of(window, bool(strong[at])), early)
            if behaviour == Behaviour.RETRYING:
                finding.whole = _tally_of(framed["whole"], False)
        if len(self.by_case) > MAX_FINDINGS:
            self._trim()

    def take_changed(self) -> list[Finding]:
        """The standing findings that were made or changed since the last call."""
        if not any(finding.is_changed for finding in self.by_case.values()):
            return []
        changed = [finding for finding in self.standing() if finding.is_changed]
        for finding in self.by_case.values():
            finding.is_changed = False
        return changed

    def forget(self, before: int) -> None:
        """Drop the findings that ended before this time, so that a new case starts from nothing."""
        kept = {case: found for case, found in self.by_case.items() if found.tally.end >= before}
        self.by_case = kept

    def standing(self) -> list[Finding]:
        """Without those that only restate another: a flood also looks like endless retries."""
        covered = {cover for case in self.by_case for cover in _covers(case)}
        return [
            found
            for case, found in self.by_case.items()
            if not (_names(case) & covered or found.is_polling)
        ]

    def _trim(self) -> None:
        by_hosts: dict[Address | None, list[Finding]] = defaultdict(list)
        for finding in sorted(self.by_case.values(), key=lambda found: -found.score):
            case, from_home = finding.case, finding.example["counts"][Count.FROM_HOME]
            by_hosts[case.source if from_home and case.source else case.target].append(finding)
        ranked = [(rank, found) for each in by_hosts.values() for rank, found in enumerate(each)]
        ranked.sort(key=lambda pair: (pair[0], -pair[1].score))
        self.dropped += len(ranked) - MAX_FINDINGS * 3 // 4
        self.by_case = {found.case: found for _, found in ranked[: MAX_FINDINGS * 3 // 4]}


def _case_of(behaviour: Behaviour, window: Record) -> Case:
    has_protocol = behaviour not in (Behaviour.CROWD_FLOOD, Behaviour.SCATTERED_SWEEP)
    return Case(
        behaviour,
        address_of(window["source"]) if behaviour.has_source else None,
        address_of(window["target"]) if behaviour.has_target else None,
        int(window["target"]["port"]) if behaviour.has_port else None,
        int(window["protocol"]) if has_protocol else None,
    )


def _tally_of(window: Record, strong: bool) -> Tally:
    is_unwanted = window["counts"][Count.UNWANTED_PACKETS] > window["counts"][Count.FLOWS] / 2
    edges = ("unwanted_start", "unwanted_end") if is_unwanted else ("start", "end")
    start, end = (int(window[edge]) for edge in edges)
    return Tally(window["counts"].copy(), int(window["distinct"]), start, end, strong)


@lru_cache(MAX_FINDINGS)
def _names(case: Case) -> set[Case]:
    """The case, and the wider forms by which another can cover it."""
    return {case, case._replace(port=None, protocol=None)}


@lru_cache(MAX_FINDINGS)
def _covers(case: Case) -> list[Case]:
    pair = case._replace(port=None, protocol=None)
    scatter = pair._replace(behaviour=Behaviour.SCATTERED_SWEEP, target=None)
    spraying = case._replace(behaviour=Behaviour.SPRAYING, target=None)
    lesser = (Behaviour.RETRYING, Behaviour.GUESSING, Behaviour.PORT_SCAN)
    return {
        Behaviour.PAIR_FLOOD: [scatter, *(pair._replace(behaviour=each) for each in lesser)],
        Behaviour.RETRYING: [spraying, case._replace(behaviour=Behaviour.GUESSING)],
        Behaviour.GUESSING: [spraying],
        Behaviour.SWEEP: [scatter],
        Behaviour.PORT_SCAN: [scatter],
    }.get(case.behaviour, [])
