"""Early looks at open flows, for alerts that cannot wait until a flow ends.

Each flow is shown once, soon after it starts. It is shown again, with just what is new, now and
then, and whenever it has grown with nobody answering. Looks change nothing in the flows that are
logged at the end.
"""

from typing import NamedTuple

import numpy as np

from thingwatch.core.jit import Record, Records, rare_step, record, step
from thingwatch.core.slots import ABSENT
from thingwatch.traffic.records import ICMP, ICMP6, MINUTE, SECOND

DELAY = SECOND  # time for an answer; the look comes at the next whole second after it
GROWTH = 100  # packets
AGAIN_AFTER = 10 * MINUTE  # or a device with one lasting connection would seem to be gone
PLAIN_FLOOD = 2048  # with this many looks waiting, lone packets add nothing but work
_QUEUED = record(slot="i8", due="i8")
_STATE = record(first="i8", next="i8", pressing="?")


class Looks(NamedTuple):
    queue: Records  # a ring, soonest first; empty where no looks are wanted
    state: Records


def new_looks(capacity: int) -> Looks:
    return Looks(np.zeros(capacity, _QUEUED), np.zeros(1, _STATE))


@step
def wants_look(looks: Looks, entry: Record) -> bool:
    flow, queued = entry.flow, looks.state[0].next - looks.state[0].first
    if entry.look_due or (queued >= PLAIN_FLOOD and flow.orig.packets + flow.resp.packets == 1):
        return False
    if entry.last_packet - entry.looked_until >= AGAIN_AFTER:
        return True
    one_way = flow.orig.packets == 0 or flow.resp.packets == 0 or flow.protocol in (ICMP, ICMP6)
    news = flow.orig.packets + flow.resp.packets - entry.looked_packets
    return bool(entry.looked_packets == 0 or (one_way and news >= GROWTH))


@step
def watch_for_look(looks: Looks, entry: Record, slot: int, now: int) -> None:
    state = looks.state[0]
    queued = looks.queue[state.next % len(looks.queue)]
    queued.slot = slot
    queued.due = entry.look_due = now + DELAY
    state.next += 1
    state.pressing = state.next - state.first == len(looks.queue)


@rare_step
def next_look(looks: Looks, entries: Records, now: int) -> int:
    """A flow that is due, or must make room in the queue; otherwise ABSENT."""
    state = looks.state[0]
    state.pressing = False
    while state.first < state.next:
        queued = looks.queue[state.first % len(looks.queue)]
        if queued.due > now and state.next - state.first < len(looks.queue):
            break
        state.first += 1
        if entries[queued.slot].look_due == queued.due:  # or else it has ended since
            return int(queued.slot)
    return ABSENT


@rare_step
def narrow_to_news(flow: Record, entry: Record) -> None:
    """Make a copy of the entry's flow into a look at what is new in it."""
    packets, ip_bytes = (
        flow.orig.packets + flow.resp.packets,
        flow.orig.ip_bytes + flow.resp.ip_bytes,
    )
    for side in (flow.orig, flow.resp):
        side.packets -= entry.looked_packets * side.packets // packets
        earlier = entry.looked_bytes / ip_bytes
        side.ip_bytes -= int(side.ip_bytes * earlier)
        side.payload_bytes -= int(side.payload_bytes * earlier)
    flow.provisional = True
    flow.start, flow.duration = entry.looked_until, entry.last_packet - entry.looked_until
    entry.looked_until, entry.look_due = entry.last_packet, 0
    entry.looked_packets, entry.looked_bytes = packets, ip_bytes
