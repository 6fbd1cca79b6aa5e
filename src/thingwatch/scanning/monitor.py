"""The detector of `scan`, with a memory: it knows devices, learns them and keeps incidents."""

from collections.abc import Iterable
from dataclasses import replace

from thingwatch.core.addresses import (
    PRIVATE,
    Address,
    address_text,
    in_networks,
)
from thingwatch.core.jit import Records
from thingwatch.core.summary import Summary
from thingwatch.core.text import counted
from thingwatch.core.verdict import DeviceVerdict, Evidence, Status
from thingwatch.scanning.traffic import final_verdicts
from thingwatch.store.memory import Memory
from thingwatch.traffic.analyzers.baselines.baseline import Phase
from thingwatch.traffic.analyzers.baselines.charges import (
    mac_of,
    observation_of,
    peer_keys,
    with_peer_name,
)
from thingwatch.traffic.analyzers.baselines.departures import SCORE, departures
from thingwatch.traffic.analyzers.baselines.ledger import USES, Ledger
from thingwatch.traffic.analyzers.baselines.observation import Observation
from thingwatch.traffic.analyzers.baselines.visits import Visit, visits_of
from thingwatch.traffic.analyzers.windows.detector import Detector
from thingwatch.traffic.analyzers.windows.findings import Case
from thingwatch.traffic.analyzers.windows.verdicts import MAX_EVIDENCE, Charge, charges_of
from thingwatch.traffic.devices.inventory import MAX_DEVICES, Device
from thingwatch.traffic.incidents import CLOSES_AFTER, IncidentKey
from thingwatch.traffic.pace import Pace
from thingwatch.traffic.records import HOUR

EARLY_ROSTER_CALLS = 16


class Monitor:
    """`learning` is how long a device is learned, in microseconds; zero turns baselines off."""

    def __init__(self, detector: Detector, memory: Memory, learning: int) -> None:
        self.now = self.latest = 0
        self._counted_until = 0
        self._detector = detector
        self._memory = memory
        self._learning = learning
        self._ledger = Ledger(detector.home)
        self._pace = Pace()
        self._hour = 0
        self._roster = detector.roster([])
        self._asked: set[Case] = set()  # those that the roster knows of
        self._calls = 0
        self._departed: dict[str, dict[str, Evidence]] = {}

    def add(self, flows: Records, now: int) -> None:
        """`now` is the traffic time by which these flows had all been seen."""
        while len(flows):
            count, self.now = self._pace.next_stop(flows, now)
            self._add(flows[:count])
            flows = flows[count:]
            if len(flows) and self.now // HOUR != self._hour:
                self.learn()
            elif len(flows):
                self.score()
        self.now, self.latest = now, max(now, self.latest)

    def count_after(self, time: int) -> None:
        """The coming traffic is in the state up to `time`: judge that part, but add it no more."""
        if time == self._counted_until:
            return
        self.learn()
        self._counted_until = time
        for device in self._memory.inventory.devices.values() if time else ():
            device.baseline.hour = 0  # its upload is summed afresh

    def score(self) -> None:
        """Bring incidents up to date with the detector."""
        for finding in self._detector.poll():
            for charge in charges_of(finding, self._devices_in(finding.case)):
                self._charge(charge)
        self._memory.incidents.raise_alerts(self.now)

    def learn(self) -> None:
        """Score, so that nothing malicious is learned, and then bring devices up to date."""
        self.score()
        self._hour = self.now // HOUR
        if len(rows := self._ledger.take()):
            self._call_roster()
            self._learn_from(rows)
        self._detector.provisional.forget(self.now - CLOSES_AFTER)
        self._memory.incidents.raise_alerts(self.now)
        self._memory.incidents.close_quiet(self.now)

    def verdicts(self, name: str, summary: Summary) -> list[DeviceVerdict]:
        """Those of `scan`; with baselines, less habits and what is expected, plus departures."""
        self.learn()
        if not self._learning:
            return final_verdicts(self._detector, name, summary)
        verdicts = final_verdicts(self._detector, name, summary, self._stands)
        holders = (self._memory.inventory.holder(verdict.subject) for verdict in verdicts)
        learners = {each.id for each in holders if each and each.baseline.phase == Phase.LEARNING}
        if learners:
            summary.notes.append(
                f"{name}: still learning {counted(len(learners), 'device')}, "
                "for which departures from the usual were not looked for"
            )
        return sorted(map(self._completed, verdicts), key=lambda verdict: verdict.verdict.rank)

    def _add(self, flows: Records) -> None:
        self._detector.add(flows)
        while (fitted := self._ledger.add(flows)) < len(flows):
            flows = flows[fitted:]
            self.learn()

    def _devices_in(self, case: Case) -> set[Address]:
        """A host at home with a finding is a device. The roster is slow, so it is asked seldom."""
        ends = {end for end in (case.source, case.target) if end}
        home = PRIVATE if self._detector.home is None else self._detector.home
        devices = {end for end in ends if end in self._roster.devices or in_networks(home, *end)}
        is_young = self._calls < EARLY_ROSTER_CALLS  # routers may not be known yet
        if case not in self._asked and (is_young or not devices):
            self._call_roster()
        return devices | (ends & self._roster.devices.keys())

    def _call_roster(self) -> None:
        self._calls += 1
        findings = self._detector.provisional.by_case
        self._roster = self._detector.roster(findings.values())
        self._asked = set(findings)

    def _identify(self, at: Address, mac: int, first: int, last: int, conversed: bool) -> Device:
        if mac in self._roster.routers:
            row = self._roster.devices.get(at)
            mac = 0 if row is None else int(row["at"]["mac"])
        device = self._memory.inventory.identify(address_text(at), mac, first, last, conversed)
        device.baseline.needed = self._learning
        return device

    def _charged(self, charge: Charge) -> tuple[Device, Observation, IncidentKey]:
        seen = observation_of(charge)
        device = self._identify(charge.device, mac_of(charge), seen.start, seen.end, False)
        return device, seen, (device.id, seen.label, seen.role)

    def _stands(self, charge: Charge) -> bool:
        """Whether it is neither a habit nor expected."""
        device, seen, topic = self._charged(charge)
        is_habit = seen.verdict == Status.SUSPICIOUS and device.baseline.has_habit(seen.case)
        return not (is_habit or self._memory.incidents.is_expected(topic, seen.verdict))

    def _charge(self, charge: Charge) -> None:
        device, seen, topic = self._charged(charge)
        incidents, baseline = self._memory.incidents, device.baseline
        if incidents.is_past(topic, seen, self.now):
            return
        name = self._name_of(seen.evidence.peer)
        if self._learning and not incidents.is_expected(topic, seen.verdict):
            if seen.verdict == Status.MALICIOUS:
                baseline.taint(seen.start, seen.end, seen.case, peer_keys(charge, name))
            is_doubtful = seen.verdict == Status.SUSPICIOUS
            if is_doubtful and baseline.is_habit(seen.case, seen.start, seen.end):
                return
        self._name_devices([(device, charge.device)])
        self._note(device, charge.device, seen, name)

    def _note(self, device: Device, at: Address, seen: Observation, name: str | None) -> None:
        if 0 < seen.end <= self._counted_until:
            return
        seen = replace(seen, evidence=with_peer_name(seen.evidence, name))
        self._memory.incidents.note(device, address_text(at), seen, self.now)

    def _learn_from(self, rows: Records) -> None:
        memory = self._memory
        names = [None] * len(rows)
        for column in ("flows", "sent", "received"):
            rows[column][rows["end"] <= self._counted_until] = 0
        visits = [
            (visit, name if visit.role == USES else None)
            for visit, name in zip(visits_of(rows), names, strict=True)
            if visit.device[:2] in self._roster.devices
        ]
        devices = self._devices_of(visit for visit, _ in visits)
        self._name_devices([(device, key[:2]) for key, device in devices.items()])
        for visit, name in visits:
            device = devices[visit.device[:3]]
            device.last_seen = max(device.last_seen, visit.end)
            memory.count(device, visit.first, visit.flows, visit.sent, visit.received)
            for seen in departures(device.baseline, visit, name) if self._learning else ():
                self._note(device, visit.device[:2], seen, name)
                if not memory.incidents.is_expected(
                    (device.id, seen.label, seen.role), seen.verdict
                ):
                    self._keep_departure(address_text(visit.device[:2]), seen)

    def _keep_departure(self, address: str, seen: Observation) -> None:
        departed = self._departed[address] = self._departed.pop(address, {})
        if seen.case in departed or len(departed) < MAX_EVIDENCE:
            departed[seen.case] = seen.evidence
        if len(self._departed) > MAX_DEVICES:  # a device may draw new IPv6 addresses without end
            del self._departed[next(iter(self._departed))]

    def _devices_of(self, visits: Iterable[Visit]) -> dict[tuple[int, int, int], Device]:
        spans: dict[tuple[int, int, int], tuple[int, int, bool]] = {}
        for visit in visits:
            first, last, conversed = spans.get(visit.device[:3], (visit.first, 0, False))
            spans[visit.device[:3]] = first, max(last, visit.last), conversed or visit.is_answered
        return {key: self._identify(key[:2], key[2], *span) for key, span in spans.items()}

    def _name_devices(self, devices: list[tuple[Device, Address]]) -> None:
        pass

    def _name_of(self, peer: str | None) -> str | None:
        return None

    def _completed(self, verdict: DeviceVerdict) -> DeviceVerdict:
        departed = tuple(self._departed.get(verdict.subject, {}).values())
        if departed and not verdict.verdict.is_finding:
            verdict = replace(
                verdict, verdict=Status.SUSPICIOUS, label=departed[0].label, score=SCORE
            )
        evidence = verdict.evidence + departed
        named = (with_peer_name(each, self._name_of(each.peer)) for each in evidence)
        return replace(verdict, evidence=tuple(named))
