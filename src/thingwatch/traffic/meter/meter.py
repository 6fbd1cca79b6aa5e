"""The flow meter, as Python sees it."""

from collections.abc import Iterator

import numpy as np

from thingwatch.core.jit import Records
from thingwatch.core.slots import new_slots
from thingwatch.traffic.meter.entry import ENTRY
from thingwatch.traffic.meter.fragments import PATIENCE, new_fragments
from thingwatch.traffic.meter.interim import new_looks
from thingwatch.traffic.meter.roles import INTERACTIVE_IDLE
from thingwatch.traffic.meter.table import STATE, Table, meter_packets
from thingwatch.traffic.meter.timers import new_wheel
from thingwatch.traffic.records import FLOW, PACKET, SECOND

MAX_OPEN_FLOWS = 1 << 17
BATCH_FLOWS = 1 << 14
_NO_PACKETS = np.zeros(0, PACKET)


class Meter:
    """Turns packets into flows. How the packets are cut into batches changes nothing.

    With `looks`, early looks at open flows come out too, marked `provisional`.
    """

    def __init__(self, capacity: int = MAX_OPEN_FLOWS, looks: bool = False) -> None:
        self._state = np.zeros(1, STATE)
        self._clock = self._state["clock"]
        self._table = Table(
            slots=new_slots(ENTRY, capacity),
            wheel=new_wheel(),
            fragments=new_fragments(),
            looks=new_looks(capacity if looks else 0),
            state=self._state,
            ended=np.empty(BATCH_FLOWS, FLOW),
        )

    @property
    def now(self) -> int:
        """The time of the latest packet, or later if `idle` has moved it on."""
        return int(self._clock["now"][0] - self._clock["offset"][0])

    @property
    def evicted(self) -> int:
        """Flows that were logged early because the table was full."""
        return int(self._state["evicted"][0])

    @property
    def incomplete_datagrams(self) -> int:
        return int(self._table.fragments.state["incomplete"][0])

    def feed(self, packets: Records) -> Iterator[Records]:
        """Yield full batches of ended flows; `take` gives the rest."""
        self._state["next_packet"] = 0
        while not meter_packets(self._table, packets):
            yield self.take()

    def take(self) -> Records:
        """The flows that have ended and were not yet handed out."""
        flows = self._table.ended[: self._state["ended"][0]]
        self._state["ended"] = 0
        if len(flows) < BATCH_FLOWS // 2:
            return flows.copy()
        self._table = self._table._replace(ended=np.empty(BATCH_FLOWS, FLOW))
        return flows

    def idle(self, microseconds: int) -> Iterator[Records]:
        """Let time pass with no packets, and yield every flow that has ended."""
        self._clock["now"] += microseconds
        yield from self.feed(_NO_PACKETS)
        yield self.take()

    def finish(self) -> Iterator[Records]:
        """End every flow that is still open."""
        self._clock["now"] += PATIENCE + 1  # fragments first: they may belong to open flows
        yield from self.feed(_NO_PACKETS)
        yield from self.idle(INTERACTIVE_IDLE + 2 * SECOND)
