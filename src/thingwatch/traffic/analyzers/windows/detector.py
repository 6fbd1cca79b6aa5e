"""The device detector: flows go in as a stream, and verdicts come out. Its state is bounded."""

from collections.abc import Callable, Iterable

import numpy as np

from thingwatch.core.addresses import Address, address_of
from thingwatch.core.jit import Records
from thingwatch.core.summary import Summary
from thingwatch.core.text import counted
from thingwatch.core.verdict import DeviceVerdict
from thingwatch.traffic.analyzers.windows.features import WindowFeatures
from thingwatch.traffic.analyzers.windows.findings import Finding, Findings
from thingwatch.traffic.analyzers.windows.models import TrafficModel
from thingwatch.traffic.analyzers.windows.rules import apply_rules
from thingwatch.traffic.analyzers.windows.signals import Behaviour, Signals
from thingwatch.traffic.analyzers.windows.tracker import MAX_WINDOWS, Tracker
from thingwatch.traffic.analyzers.windows.verdicts import (
    Charge,
    charges_by_device,
    device_verdict,
    uncharged,
)
from thingwatch.traffic.devices.hosts import MAX_HOSTS
from thingwatch.traffic.devices.roster import Roster, roster_of

EARLY_FLOWS = 1 << 12  # sizes the tables for early looks, which matter for seconds only
EARLY_BEHAVIOURS = (
    Behaviour.PAIR_FLOOD,
    Behaviour.CROWD_FLOOD,
    Behaviour.PORT_SCAN,
    Behaviour.SWEEP,
)
NOTEWORTHY_SCORE = 0.005


class Detector:
    """`add` flows, and ask for `verdicts` at the end. They rest on ended flows alone.

    A `live` detector also takes the meter's early looks, and can `poll` for provisional findings.
    """

    def __init__(
        self,
        model: TrafficModel,
        home: Records | None = None,
        most_flows: int = MAX_WINDOWS,
        live: bool = False,
    ) -> None:
        self._model = model
        self.home = home
        self._tracker = Tracker(home, most_flows)
        self._early = Tracker(home, EARLY_FLOWS) if live else None
        self._findings = Findings()
        self._top_scores: dict[Address, float] = {}
        self.provisional = Findings()

    def add(self, flows: Records) -> None:
        if self._early is not None and (is_look := flows["provisional"]).any():
            self._judge_early(self._early.add(np.compress(is_look, flows)))
            flows = np.compress(~is_look, flows)
        self._judge(self._tracker.add(flows), final=True)

    def poll(self) -> list[Finding]:
        """Score the windows that changed, and return the provisional findings that did."""
        if self._early is not None:
            self._judge_early(self._early.show(only_changed=True))
        self._judge(self._tracker.closed(), final=True)
        self._judge(self._tracker.show(only_changed=True), final=False)
        return self.provisional.take_changed()

    def roster(self, findings: Iterable[Finding]) -> Roster:
        """The devices seen so far, given these findings."""
        cases = [finding.case for finding in findings]
        involved = {host for case in cases for host in (case.source, case.target) if host}
        flooded = {case.target for case in cases if case.target and not case.source}
        hosts = self._tracker.hosts()
        if self._early is not None:  # a host's first flow may still be open
            early = self._early.hosts()
            is_new = ~np.isin(early["at"]["low"], hosts["at"]["low"])
            hosts = np.concatenate([hosts, early[is_new]])
        return roster_of(hosts, self.home is not None, involved, flooded)

    def verdicts(
        self, source: str, summary: Summary, keep: Callable[[Charge], bool] | None = None
    ) -> list[DeviceVerdict]:
        """Gravest first, then by address. Call it once, when every flow has been added.

        `keep` can leave out charges, such as those for behaviour that the user expects.
        """
        self._early = None
        self._judge(self._tracker.show(), final=True)
        findings = self._findings.standing()
        roster = self.roster(findings)
        charges = charges_by_device(findings, roster.devices, keep)
        verdicts = [
            device_verdict(
                source, host, charges.get(address, []), self._top_scores.get(address, 0.0)
            )
            for address, host in sorted(roster.devices.items(), key=_by_address)
        ]
        summary.notes += [
            f"{source}: {note}"
            for note in (*self._notes(roster), *uncharged(findings, roster.devices))
        ]
        return sorted(verdicts, key=lambda verdict: verdict.verdict.rank)

    def _signals(self, batches: Iterable[Records]) -> Iterable[Signals]:
        for framed in batches:
            windows = WindowFeatures(framed)
            yield from self._model.apply(windows)
            yield from apply_rules(windows)

    def _judge(self, batches: Iterable[Records], final: bool) -> None:
        for signals in self._signals(batches):
            if final:
                self._findings.add(signals)
                self._note_scores(signals)
            if self._early is not None:
                self.provisional.add(signals)

    def _judge_early(self, batches: Iterable[Records]) -> None:
        for signals in self._signals(batches):
            if signals.behaviour in EARLY_BEHAVIOURS:
                self.provisional.add(signals, early=True)

    def _note_scores(self, signals: Signals) -> None:
        """A clean device's score is that of its most doubtful window."""
        side = "source" if signals.behaviour.has_source else "target"
        for at in np.flatnonzero((signals.scores >= NOTEWORTHY_SCORE) & ~signals.raised):
            host = address_of(signals.windows.window[at][side])
            if host in self._top_scores or len(self._top_scores) < MAX_HOSTS:
                self._top_scores[host] = max(
                    self._top_scores.get(host, 0), float(signals.scores[at])
                )

    def _notes(self, roster: Roster) -> Iterable[str]:
        if not roster.devices:
            yield "no flow has a host with an address of its own, so there is no device to judge"
        elif roster.is_fallback:
            yield "no active host is in the home network, so the busiest hosts were judged"
        if roster.forged:
            yield "sources seen only in a flood may be forged, and got no verdict of their own"
        if dropped := self._tracker.dropped_hosts:
            yield f"{counted(dropped, 'quiet host')} did not fit in the table: no verdict"
        if self._findings.dropped:
            yield f"{counted(self._findings.dropped, 'lesser finding')} did not fit: not shown"


def _by_address(item: tuple[Address, Records]) -> tuple[int, int]:
    high, low = item[0]
    return high % (1 << 64), low % (1 << 64)
