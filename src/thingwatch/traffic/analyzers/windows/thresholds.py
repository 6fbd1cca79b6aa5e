"""Thresholds for scans and password guessing, of which there is too little data to learn.

Each has two counts: one that makes a device `suspicious`, and one that makes it `malicious`.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from thingwatch.traffic.analyzers.windows import signals
from thingwatch.traffic.analyzers.windows.features import Mask, Values, WindowFeatures
from thingwatch.traffic.analyzers.windows.signals import Signals
from thingwatch.traffic.analyzers.windows.views import View
from thingwatch.traffic.contact import Count
from thingwatch.traffic.findings import MALICIOUS_SCORE, SUSPICIOUS_SCORE, TOP_SCORE, Rule
from thingwatch.traffic.ports import IS_WORM_TARGET

HALF, MOSTLY, NEARLY_ALL = 0.5, 0.75, 0.9
MOST_TRIES = 8  # Zeek logs each late retry of a SYN as a flow; more than this is not a scan
RETRYING = 1.5  # tries a host, from which a sweep may be clients retrying through an outage
BEYOND_OUTAGE = 2500  # hosts in one window, which no outage explains
STEADY_SIZE, ALIKE_SIZE = 0.001, 0.6
LOGIN_BYTES = 3000
LOWEST_LIMIT = 20  # windows of fewer flows are not looked at
CONVERSING = 0.04  # the share of a sweep's hosts that file sharing exchanges data with
_DISCOVERY = "software that looks for printers, phones or other devices"
_OUTAGE = "file sharing, or clients that retry through an outage"
_SCANNER = "your own network scanner, or an app that looks for a service"
_POLLER = "a monitor or another client that connects anew for each request"


@dataclass(frozen=True, slots=True)
class Limits:
    suspicious: int
    malicious: int | None  # None: an innocent cause stays plausible at any count

    def __post_init__(self) -> None:
        assert self.suspicious >= LOWEST_LIMIT


PORT_SCAN = dict.fromkeys((View.PAIR_10S, View.PAIR_1H), Limits(20, 100))
# Software that looks for printers sweeps its own /24 too, so that alone is never `malicious`.
HOME_SWEEP = {View.SERVICE_1MIN: Limits(25, 600), View.SERVICE_1H: Limits(60, 600)}
SWEEP = {View.SERVICE_1MIN: Limits(50, 200), View.SERVICE_1H: Limits(120, 500)}
LOOSE_SWEEP = {View.SERVICE_1MIN: Limits(100, 500), View.SERVICE_1H: Limits(800, 2000)}
OFTEN_ANSWERED_SWEEP = {View.SERVICE_1H: Limits(1000, None)}
HOME_SCATTER = {View.OUTBOUND_1H: Limits(100, None)}
SCATTER = {View.OUTBOUND_1H: Limits(1000, None)}
GREETED_GUESSING = {View.CHANNEL_5MIN: Limits(20, 100), View.CHANNEL_1H: Limits(100, 600)}
GUESSING = {View.CHANNEL_5MIN: Limits(90, None)}
INBOUND_GUESSING = {View.CHANNEL_1H: Limits(200, None)}
SPRAYING = {View.SERVICE_1H: Limits(200, None)}


class _Threshold(NamedTuple):
    rule: Rule
    limits: Mapping[View, Limits]
    holds: Mask
    number: Values
    innocent_cause: str | None = None
    excused: Mask | bool = False  # an innocent cause is plausible, so it stays `suspicious`


def apply_thresholds(windows: WindowFeatures) -> Iterator[Signals]:
    for threshold in (*_scans(windows), *_guessing(windows)):
        for view, limit in threshold.limits.items():
            raised = (
                threshold.holds & (windows.view == view) & (threshold.number >= limit.suspicious)
            )
            if raised.any():
                yield _graded(threshold, windows, raised, limit)


def _scans(windows: WindowFeatures) -> Iterator[_Threshold]:
    hosts, failed = windows.distinct, windows.failed_share
    probe_share, tries = windows.probes / windows.flows, windows.probes + windows.count(Count.STRAY)
    moves_on = tries <= MOST_TRIES * hosts
    at_home = moves_on & (windows.outside_share < 1 - MOSTLY)
    outside = moves_on & ~at_home
    yield _Threshold(signals.VERTICAL_SCAN, PORT_SCAN, walks_ports(windows), hosts, _SCANNER)
    yield _Threshold(
        signals.HORIZONTAL_SCAN, HOME_SWEEP, at_home & (probe_share >= MOSTLY), hosts, _DISCOVERY
    )
    yield _Threshold(
        signals.SCATTERED_SCAN, HOME_SCATTER, at_home & (failed >= HALF), hosts, _DISCOVERY
    )
    # Behind a NAT router or a resolver, an outage makes hundreds of hosts fail at once.
    outage = (tries >= RETRYING * hosts) | windows.is_offline | (windows.host_answered >= hosts)
    outage &= hosts < BEYOND_OUTAGE
    # A peer-to-peer node tries many dead peers too, but has real exchanges with the others.
    is_worm_port = IS_WORM_TARGET[windows.window["target"]["port"]] | windows.is_web
    outage |= (windows.flows - tries >= CONVERSING * hosts) & ~is_worm_port & ~windows.is_icmp
    # Connectivity checks open and close connections too, but outside hosts accept them.
    sweeps = outside & ~windows.is_udp & (probe_share >= MOSTLY) & (failed >= 1 - MOSTLY)
    yield _Threshold(signals.HORIZONTAL_SCAN, SWEEP, sweeps, hosts, _OUTAGE, outage)
    # Peer-to-peer software and time pools get no UDP answer from many of the hosts that they try,
    # and a laptop that wakes sends stray TCP to all its old peers.
    loose = moves_on & ~sweeps & (windows.unwanted_share >= NEARLY_ALL)
    yield _Threshold(
        signals.HORIZONTAL_SCAN,
        LOOSE_SWEEP,
        loose & (outside | (probe_share < HALF)),
        hosts,
        _OUTAGE,
        outage,
    )
    often = outside & ~sweeps & ~loose & windows.is_tcp & (failed >= HALF)
    yield _Threshold(signals.HORIZONTAL_SCAN, OFTEN_ANSWERED_SWEEP, often, hosts, _OUTAGE)
    yield _Threshold(
        signals.SCATTERED_SCAN, SCATTER, outside & (failed >= NEARLY_ALL), hosts, _OUTAGE
    )


def walks_ports(windows: WindowFeatures) -> Mask:
    """For pairs: most flows fail, and they keep moving to new ports."""
    tries, ports = windows.probes + windows.count(Count.STRAY), windows.distinct
    # Ordinary traffic between the two may hide the share, but not so many closed ports.
    stands_out = (tries >= MOSTLY * windows.flows) | (np.minimum(ports, windows.unwanted) >= 100)
    return np.asarray(stands_out & (np.maximum(tries, windows.packets) <= MOST_TRIES * ports))


def _guessing(windows: WindowFeatures) -> Iterator[_Threshold]:
    brief = windows.count(Count.BRIEF)
    are_alike = np.maximum(windows.sent_variation, windows.received_variation) <= ALIKE_SIZE
    repeats = are_alike & (brief >= HALF * windows.flows)
    # A camera that logs in to upload each picture gets somewhere; a guesser does not.
    guesses = repeats & (windows.pair_bulky <= (1 - MOSTLY) * brief)
    greeted = windows.count(Count.GREETED) >= MOSTLY * brief
    # Databases and monitors at home are logged in to as often, but do not throw their clients out.
    within_home = (windows.home_share > 0) & (windows.outside_share == 0)
    is_served = within_home & (windows.count(Count.HUNG_UP) < MOSTLY * brief)
    is_served |= windows.count(Count.SENT) > LOGIN_BYTES * brief
    yield _Threshold(
        signals.REPEATED_SESSIONS, GREETED_GUESSING, guesses & greeted, brief, _POLLER, is_served
    )
    # A poller sends one request again and again, and gets changing answers. A guesser does not.
    polls = (windows.sent_variation < STEADY_SIZE) & (windows.received_variation >= STEADY_SIZE)
    requests = guesses & ~greeted & ~polls
    yield _Threshold(signals.REPEATED_SESSIONS, GUESSING, requests, brief, _POLLER)
    inbound = (windows.home_share == 0) & (windows.outside_share == 0)
    yield _Threshold(
        signals.REPEATED_SESSIONS, INBOUND_GUESSING, requests & inbound, brief, _POLLER
    )
    sprays = are_alike & greeted & (windows.host_bulky <= (1 - MOSTLY) * brief)
    yield _Threshold(signals.SPRAYED_SESSIONS, SPRAYING, sprays, brief, _POLLER)


def _graded(threshold: _Threshold, windows: WindowFeatures, raised: Mask, limit: Limits) -> Signals:
    """The score rises with the logarithm of the count. It ranks; it is no probability."""
    count, top = threshold.number[raised], limit.malicious or 100 * limit.suspicious
    strong = (
        (threshold.number >= (limit.malicious or np.inf)) & np.logical_not(threshold.excused)
    )[raised]
    rise = np.log(count / limit.suspicious) / np.log(top / limit.suspicious)
    ceiling = np.where(strong, TOP_SCORE, MALICIOUS_SCORE)
    scores = np.minimum(ceiling, SUSPICIOUS_SCORE + (MALICIOUS_SCORE - SUSPICIOUS_SCORE) * rise)
    return Signals(
        threshold.rule,
        windows.where(raised),
        scores,
        raised[raised],
        strong,
        threshold.innocent_cause,
    )
