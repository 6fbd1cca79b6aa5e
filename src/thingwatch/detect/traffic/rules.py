"""Explicit detectors for scans and password guessing, of which there is too little data to learn.

Each has two counts: one that makes a device `suspicious`, and one that makes it `malicious`.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from thingwatch.detect.traffic.signals import Behaviour, Signals
from thingwatch.features.traffic.contact import Count
from thingwatch.features.traffic.measures import Mask, Measures, Values
from thingwatch.features.traffic.views import View

MOSTLY, NEARLY_ALL = 0.75, 0.9
MOST_TRIES = 8  # Zeek logs each late retry of a SYN as a flow; more than this is not a scan
STEADY_SIZE, ALIKE_SIZE = 0.001, 0.6
WEAK_SCORE, STRONG_SCORE, TOP_SCORE = 0.5, 0.9, 0.99


@dataclass(frozen=True, slots=True)
class Limits:
    suspicious: int
    malicious: int | None  # None: an innocent cause stays plausible at any count


PORT_SCAN = dict.fromkeys((View.PAIR_10S, View.PAIR_1H), Limits(20, 100))
HOME_SWEEP = {View.SERVICE_1MIN: Limits(25, 200), View.SERVICE_1H: Limits(60, 250)}
SWEEP = {View.SERVICE_1MIN: Limits(50, 200), View.SERVICE_1H: Limits(120, 500)}
UDP_SWEEP = {View.SERVICE_1MIN: Limits(100, 500), View.SERVICE_1H: Limits(400, 2000)}
SCATTERED_SWEEP = {View.OUTBOUND_1H: Limits(500, None)}
GREETED_GUESSING = {View.CHANNEL_5MIN: Limits(20, 100), View.CHANNEL_1H: Limits(100, 600)}
GUESSING = {View.CHANNEL_5MIN: Limits(90, None)}


def apply_rules(windows: Measures) -> Iterator[Signals]:
    distinct, brief = windows.distinct, windows.count(Count.BRIEF)
    probe_share = windows.probes / windows.flows
    moves_on = windows.probes <= MOST_TRIES * distinct
    sweeps = moves_on & (probe_share >= MOSTLY)
    at_home = windows.outside_share < 1 - MOSTLY
    # Peer-to-peer software and time pools get no UDP answer from many of the hosts that they try.
    udp_sweeps = sweeps & ~at_home & windows.is_udp & (probe_share >= NEARLY_ALL)
    # Connectivity checks open and close connections too, but outside hosts accept them.
    outside_sweeps = sweeps & ~at_home & ~windows.is_udp & (windows.failed_share >= 1 - MOSTLY)
    scatters = moves_on & (windows.failed_share >= NEARLY_ALL)
    guesses = _repeats_logins(windows)
    greeted = windows.count(Count.GREETED) >= MOSTLY * brief
    # A poller sends one request again and again, and gets changing answers. A guesser does not.
    polls = (windows.sent_variation < STEADY_SIZE) & (windows.received_variation >= STEADY_SIZE)
    for behaviour, limits, holds, count in (
        (Behaviour.PORT_SCAN, PORT_SCAN, walks_ports(windows), distinct),
        (Behaviour.SWEEP, HOME_SWEEP, sweeps & at_home, distinct),
        (Behaviour.SWEEP, SWEEP, outside_sweeps, distinct),
        (Behaviour.SWEEP, UDP_SWEEP, udp_sweeps, distinct),
        (Behaviour.SCATTERED_SWEEP, SCATTERED_SWEEP, scatters, distinct),
        (Behaviour.GUESSING, GREETED_GUESSING, guesses & greeted, brief),
        (Behaviour.GUESSING, GUESSING, guesses & ~greeted & ~polls, brief),
    ):
        for view, limit in limits.items():
            raised = holds & (windows.view == view) & (count >= limit.suspicious)
            if raised.any():
                yield _graded(behaviour, windows.where(raised), count[raised], limit)


def walks_ports(windows: Measures) -> Mask:
    """For pairs: most flows fail, and they keep moving to new ports."""
    tries = windows.probes + windows.count(Count.STRAY)
    # Ordinary traffic between the two may hide the share, but not so many ports.
    stands_out = (tries >= MOSTLY * windows.flows) | (windows.distinct >= 100)
    one_try_each = windows.packets <= MOST_TRIES * windows.distinct
    return np.asarray(stands_out & (tries <= MOST_TRIES * windows.distinct) & one_try_each)


def _repeats_logins(windows: Measures) -> Mask:
    brief = windows.count(Count.BRIEF)
    are_alike = np.maximum(windows.sent_variation, windows.received_variation) <= ALIKE_SIZE
    # A camera that logs in to upload each picture gets somewhere; a guesser does not.
    moves_no_data = windows.pair_bulky <= (1 - MOSTLY) * brief
    return np.asarray((brief >= windows.flows / 2) & are_alike & moves_no_data)


def _graded(behaviour: Behaviour, windows: Measures, count: Values, limit: Limits) -> Signals:
    """The score rises with the logarithm of the count. It ranks; it is no probability."""
    top = limit.malicious or 100 * limit.suspicious
    rise = np.log(count / limit.suspicious) / np.log(top / limit.suspicious)
    ceiling = TOP_SCORE if limit.malicious else STRONG_SCORE
    scores = np.minimum(ceiling, WEAK_SCORE + (STRONG_SCORE - WEAK_SCORE) * rise)
    strong = count >= (limit.malicious or np.inf)
    return Signals(behaviour, windows, scores, np.ones(len(count), np.bool_), strong)
