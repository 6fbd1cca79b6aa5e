"""Teaches a baseline, and says what clearly departs from it."""

from collections.abc import Iterator
from itertools import pairwise
from math import inf
from statistics import median

from thingwatch.core.addresses import address_text
from thingwatch.core.text import counted, duration_text, size_text
from thingwatch.core.verdict import Evidence, Status
from thingwatch.traffic.analyzers.baselines.baseline import Baseline, Trace
from thingwatch.traffic.analyzers.baselines.ledger import HIGH_PORTS, SERVES, SLOT, TAKES_PART, USES
from thingwatch.traffic.analyzers.baselines.observation import Observation, Role
from thingwatch.traffic.analyzers.baselines.visits import (
    PEER,
    SERVED,
    USED,
    Visit,
    domain_key,
    network_key,
)
from thingwatch.traffic.analyzers.windows.evidence import moment
from thingwatch.traffic.records import HOUR, MINUTE, SECOND, TCP, UDP

BEACON, NEW_SERVICE, VOLUME = "beacon", "new-service", "volume"
SCORE = 0.5
BEACON_SLOTS, BEACON_SPAN, JITTER, MOSTLY = 8, 2 * HOUR, 0.5, 0.8
ALIKE_SIZE = 0.25
SERVICE_SLOTS, SERVICE_SPAN, LASTING = 3, 30 * MINUTE, 30 * MINUTE
VOLUME_FACTOR, LEAST_VOLUME = 10, 50_000_000
TIME_SERVICE = "udp/123"  # pools hand out new servers all the time


def departures(baseline: Baseline, visit: Visit, name: str | None) -> list[Observation]:
    """`name` is the peer's, by DNS."""
    baseline.pass_time(visit.first, visit.first)
    found = list(_volume(baseline, visit)) if visit.upload else []
    if visit.role != TAKES_PART:
        found += _peer_and_service(baseline, visit, name)
    baseline.pass_time(visit.first, visit.end)
    return found


def _peer_and_service(baseline: Baseline, visit: Visit, name: str | None) -> Iterator[Observation]:
    key = (USED if visit.role == USES else SERVED) + visit.service
    service = baseline.meet(key, visit)
    has_peer = visit.role == USES and visit.is_outside
    has_peer = has_peer and (service is not None or visit.service != TIME_SERVICE)
    stranger = _stranger(baseline, visit, name) if has_peer else None
    if baseline.is_learning(visit.first) or baseline.is_varied:
        return
    if stranger and _is_beacon(stranger[1]):
        if _has_moved(baseline, stranger[1]):
            baseline.accept(stranger[0])
        else:
            yield _beacon(*stranger, visit)
    # A known peer on another port is the maker's doing. High ports say nothing of a service.
    elif service and (stranger or not has_peer) and visit.port < HIGH_PORTS and _is_held(service):
        yield _new_service(key, service, visit)


def _stranger(baseline: Baseline, visit: Visit, name: str | None) -> tuple[str, Trace] | None:
    """A peer is known by its domain or by its network, and either vouches for the other."""
    network = network_key(visit.peer[:2])
    key = domain_key(name) if name else network
    trace = baseline.meet(key, visit, vouched=network in baseline.usual)
    if trace is None and name:
        baseline.meet(network, visit, vouched=True)
    return (key, trace) if trace else None


def _period(trace: Trace) -> float | None:
    """In slots, if the visits keep to one."""
    if len(trace.slots) < BEACON_SLOTS:
        return None
    gaps = [later - earlier for earlier, later in pairwise(trace.slots)]
    period = median(gaps)
    steady = sum(abs(gap - period) <= max(1, JITTER * period) for gap in gaps)
    return period if steady >= MOSTLY * len(gaps) else None


def _is_beacon(trace: Trace) -> bool:
    return trace.last - trace.first >= BEACON_SPAN and _period(trace) is not None


def _has_moved(baseline: Baseline, new: Trace) -> bool:
    """Whether a usual heartbeat of the same kind stopped as this one began."""
    period, size = _period(new) or 0, new.sent / max(1, new.flows)
    return any(
        key.startswith(PEER)
        and old.service == new.service
        and abs(old.last - new.first) <= (2 * period + 1) * SLOT
        and abs((_period(old) or inf) - period) <= max(1, JITTER * period)
        and abs(old.sent / max(1, old.flows) - size) <= ALIKE_SIZE * size
        for key, old in baseline.usual.items()
    )


def _is_held(trace: Trace) -> bool:
    is_repeated = len(trace.slots) >= SERVICE_SLOTS and trace.last - trace.first >= SERVICE_SPAN
    return trace.is_answered and (is_repeated or trace.longest >= LASTING)


def _beacon(key: str, trace: Trace, visit: Visit) -> Observation:
    span = (trace.last - trace.first) / SECOND
    summary = (
        f"{counted(trace.flows, 'connection')} to a new peer, {address_text(visit.peer[:2])}, on "
        f"{visit.service}, about every {duration_text(span / max(1, trace.flows - 1))} "
        f"over {duration_text(span)}"
    )
    return _observed(BEACON, key, summary, visit, trace.first, trace.flows)


def _new_service(key: str, trace: Trace, visit: Visit) -> Observation:
    did, way = ("answered on", "from") if visit.role == SERVES else ("used", "to")
    summary = (
        f"{did} {visit.service}, which it had not before: {counted(trace.flows, 'connection')}, "
        f"lately {way} {address_text(visit.peer[:2])}"
    )
    return _observed(NEW_SERVICE, key, summary, visit, trace.first, trace.flows)


def _volume(baseline: Baseline, visit: Visit) -> Iterator[Observation]:
    """Only learning and habit raise the peak, or a slow rise would lift the limit without end."""
    upload, peak = baseline.add_upload(visit), max(baseline.peaks.values(), default=0)
    if baseline.is_learning(visit.first):
        baseline.accept_upload(visit.first, upload)
    elif upload <= max(LEAST_VOLUME, VOLUME_FACTOR * peak):
        return
    elif baseline.is_habit(VOLUME, visit.first, visit.last):
        baseline.forget_habit(VOLUME)
        baseline.accept_upload(visit.first, upload)
    else:
        summary = (
            f"sent {size_text(upload)} out in an hour, lately to "
            f"{address_text(visit.peer[:2])}; its usual peak is {size_text(peak)}"
        )
        yield _observed(VOLUME, VOLUME, summary, visit, visit.first, upload)


def _observed(
    label: str, case: str, summary: str, visit: Visit, start: int, count: int
) -> Observation:
    end = visit.end
    has_port = visit.protocol in (TCP, UDP) and 0 < visit.port < HIGH_PORTS
    evidence = Evidence(
        summary=summary,
        label=label,
        verdict=Status.SUSPICIOUS,
        peer=address_text(visit.peer[:2]),
        port=visit.port if has_port else None,
        count=count,
        start=moment(start),
        end=moment(end),
    )
    return Observation(
        label, Role.SOURCE, Status.SUSPICIOUS, SCORE, case, start, end, evidence, visit.example
    )
