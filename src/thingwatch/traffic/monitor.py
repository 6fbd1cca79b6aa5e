"""The engine with a memory: it scores as traffic comes, learns devices and keeps incidents."""

from thingwatch.core.summary import Summary
from thingwatch.core.text import counted
from thingwatch.core.verdict import DeviceVerdict, Status
from thingwatch.traffic.analyzers.baselines.analyzer import Activity, Baselines
from thingwatch.traffic.analyzers.baselines.baseline import Phase
from thingwatch.traffic.batch import Batch
from thingwatch.traffic.engine import Engine
from thingwatch.traffic.incidents import Incidents
from thingwatch.traffic.observation import observation_of
from thingwatch.traffic.pace import Pace
from thingwatch.traffic.records import HOUR
from thingwatch.traffic.weighing import Attribution


class Monitor:
    """`engine` must be live, with the inventory that the incidents refer to."""

    def __init__(self, engine: Engine, incidents: Incidents, activity: Activity) -> None:
        self.now = self.latest = 0
        self.engine = engine
        self._incidents = incidents
        self._baselines = Baselines(engine.context, activity)
        self._pace = Pace()
        self._hour = self._scored_at = 0
        engine.analyzers.append(self._baselines)
        engine.filters.append(self._baselines.is_unusual)

    def add(self, batch: Batch) -> None:
        flows, now = batch.flows, batch.now or self.now
        self.engine.add(batch._replace(flows=flows[:0]))
        while len(flows):
            count, self.now = self._pace.next_stop(flows, now)
            self.engine.add_flows(flows[:count])
            flows = flows[count:]
            if self._baselines.is_full or (len(flows) and self.now // HOUR != self._hour):
                self.learn()
            elif len(flows):
                self.score()
        self.now, self.latest = now, max(now, self.latest)

    def count_after(self, time: int) -> None:
        """The coming traffic is in the state up to `time`: judge that part, but add it no more."""
        if time == self._baselines.counted_until:
            return
        self.learn()
        self._baselines.counted_until = time
        for device in self.engine.census.inventory.devices.values() if time else ():
            device.baseline.hour = 0  # its upload is summed afresh

    def score(self) -> None:
        """Bring incidents up to date with the engine."""
        for attribution in self.engine.poll():
            self._note(attribution)
        self._incidents.raise_alerts(self.now, self._scored_at)
        self._scored_at = self.now

    def learn(self) -> None:
        """Score first, so that nothing malicious is learned."""
        self.score()
        self._hour = self.now // HOUR
        self._baselines.learn()
        self.score()
        self._incidents.close_quiet(self.now)

    def verdicts(self, name: str, summary: Summary) -> list[DeviceVerdict]:
        """Those of a scan; with baselines, less the usual, plus anomalies."""
        self.learn()
        inventory = self.engine.census.inventory
        verdicts = self.engine.verdicts(name, summary, self._note_last_word)
        self._incidents.raise_alerts(self.now, self._scored_at)
        holders = (inventory.holder(verdict.subject) for verdict in verdicts)
        learners = {each.id for each in holders if each and each.baseline.phase == Phase.LEARNING}
        if learners:
            summary.notes.append(
                f"{name}: still learning {counted(len(learners), 'device')}, "
                "for which anomalies were not looked for"
            )
        return verdicts

    def _note_last_word(self, attribution: Attribution) -> None:
        """It sums all of a case's spells, so it only stands in where the incident says less."""
        finding = attribution.finding
        key = attribution.device.id, finding.rule.label.name, attribution.role
        incident = self._incidents.open.get(key)
        if incident is None or attribution.verdict.rank < incident.verdict.rank:
            self._note(attribution)

    def _note(self, attribution: Attribution) -> None:
        device, incidents = attribution.device, self._incidents
        seen = observation_of(attribution, self.engine.evidence(attribution))
        key = device.id, seen.label, seen.role
        if incidents.is_past(key, seen, self.now):
            return
        if seen.verdict == Status.MALICIOUS:
            self._baselines.review(attribution)
        if not 0 < seen.end <= self._baselines.counted_until:
            self.engine.census.descriptions.describe(device)
            endpoint = attribution.endpoint
            address = str(endpoint) if any(endpoint.address) else device.address
            incidents.note(device, address, seen, self.now)
