"""Windows and hosts over a stream of flows, as Python sees them."""

from collections.abc import Iterator

import numpy as np

from thingwatch.core.addresses import PRIVATE
from thingwatch.core.jit import Records
from thingwatch.core.slots import live_rows, new_slots
from thingwatch.traffic.analyzers.windows import table as windows
from thingwatch.traffic.analyzers.windows.distinct import new_fingerprints
from thingwatch.traffic.analyzers.windows.views import FRAMED, WINDOW
from thingwatch.traffic.devices.hosts import HOST, MAX_HOSTS

MAX_WINDOWS = 1 << 17
BATCH_WINDOWS = 1 << 12


class Tracker:
    """`home` is the networks that the user named, if any.

    `most_flows` lets a small input have small tables, which changes no result. `origin` is the
    time that windows are laid out from; by default, the start of the first flow.
    """

    def __init__(
        self, home: Records | None = None, most_flows: int = MAX_WINDOWS, origin: int | None = None
    ) -> None:
        capacity = min(MAX_WINDOWS, (most_flows + 1) * windows.VIEWS)
        self._state = np.zeros(1, windows.STATE)
        self._state["trust_log"] = home is None
        self._state["origin"], self._state["has_origin"] = origin or 0, origin is not None
        self._windows = windows.Windows(
            slots=new_slots(WINDOW, capacity),
            hosts=new_slots(HOST, min(MAX_HOSTS, 2 * (most_flows + 1))),
            seen_sources=new_fingerprints(capacity),
            seen_targets=new_fingerprints(capacity),
            home=PRIVATE if home is None else home,
            state=self._state,
            changed=np.empty(capacity, np.int32),
            handed=np.empty(min(BATCH_WINDOWS, capacity), FRAMED),
        )

    def add(self, flows: Records) -> Iterator[Records]:
        """Yield windows that had to close, once there is a batch of them."""
        self._state["next_flow"] = 0
        while not windows.add_flows(self._windows, np.ascontiguousarray(flows)):
            yield self._take()

    def show(self, only_changed: bool = False) -> Iterator[Records]:
        """Yield the closed windows not yet handed out, and the open ones as they stand."""
        self._state["next_row"] = 0
        while not windows.show_open(self._windows, only_changed):
            yield self._take()
        yield from self.closed()

    def closed(self) -> Iterator[Records]:
        """Yield the closed windows not yet handed out."""
        if self._state["handed"][0]:
            yield self._take()

    def hosts(self) -> Records:
        return live_rows(self._windows.hosts)

    @property
    def dropped_hosts(self) -> int:
        """Senders at home that lost their row in a full table."""
        return int(self._state["hosts"]["dropped"][0])

    def _take(self) -> Records:
        handed = self._windows.handed[: self._state["handed"][0]].copy()
        self._state["handed"] = 0
        return handed
