"""Hands pieces of traffic to a monitor, metering those that are packets."""

from collections.abc import Iterable
from functools import cached_property

from thingwatch.core.jit import Records
from thingwatch.core.summary import Summary
from thingwatch.core.verdict import DeviceVerdict
from thingwatch.scanning.monitor import Monitor
from thingwatch.traffic.meter.meter import Meter
from thingwatch.traffic.readers.live.pieces import Flows, Piece
from thingwatch.traffic.readers.sources import last_flows


class Intake:
    def __init__(self, monitor: Monitor) -> None:
        self.monitor = monitor
        self.read = 0
        self._has_packets = False

    @cached_property
    def _meter(self) -> Meter:
        return Meter(looks=True)

    def add(self, piece: Piece) -> None:
        if isinstance(piece, Flows):
            for flows in piece.batches:
                self.read += len(flows)
                self.monitor.add(flows, int((flows["start"] + flows["duration"]).max()))
            return
        self.read += len(piece.packets)
        self._has_packets = True
        for sightings in piece.sightings:
            self.monitor.names.add(sightings)
        self._hand_on(self._meter.feed(piece.packets))

    def catch_up(self, idle: int = 0) -> None:
        """Hand on the flows that have ended, after `idle` microseconds more with no traffic."""
        if self._has_packets:
            self._hand_on(self._meter.idle(idle))
        elif self.read:
            self.monitor.now += idle

    def verdicts(self, name: str, summary: Summary) -> list[DeviceVerdict]:
        """Ends the flows that are still open."""
        self.catch_up()
        if self._has_packets:
            for flows in last_flows(self._meter, name, summary):
                self.monitor.add(flows, self.monitor.now)
        return self.monitor.verdicts(name, summary)

    def _hand_on(self, batches: Iterable[Records]) -> None:
        for flows in batches:
            self.monitor.add(flows, self._meter.now)
