"""The state as the API shows it."""

import time
from dataclasses import dataclass
from datetime import datetime

from thingwatch.core.verdict import Evidence, Role, Status
from thingwatch.store.bodies import loaded
from thingwatch.store.database import Database
from thingwatch.store.devices import load_device
from thingwatch.store.marks import Pulse, get_mark
from thingwatch.traffic.analyzers.baselines.baseline import Phase
from thingwatch.traffic.analyzers.baselines.visits import PEER, SERVED, USED
from thingwatch.traffic.devices.inventory import Device
from thingwatch.traffic.evidence import moment
from thingwatch.traffic.incidents import Incident
from thingwatch.traffic.observation import Example
from thingwatch.traffic.records import HOUR

SILENT_SECONDS = 30  # after which a watch that has not saved counts as stopped
_INCIDENTS = "incidents i"
_STANDING = f"{_INCIDENTS} WHERE is_open AND note IS NULL"


@dataclass(frozen=True, slots=True)
class DeviceView:
    id: int
    name: str | None
    address: str
    addresses: list[str]
    mac: str | None
    verdict: Status  # of its gravest open incident that is not expected
    baseline: Phase
    learned: float
    first_seen: datetime
    last_seen: datetime


@dataclass(frozen=True, slots=True)
class BaselineView:
    peers: list[str]
    uses: list[str]
    serves: list[str]
    peak_upload: int  # bytes in an hour


@dataclass(frozen=True, slots=True)
class IncidentView:
    id: int
    device: int
    subject: str
    mac: str | None
    name: str | None
    verdict: Status
    label: str
    role: Role
    score: float
    open: bool
    expected: bool
    note: str | None
    first_seen: datetime
    last_seen: datetime
    evidence: tuple[Evidence, ...]
    flow: Example


@dataclass(frozen=True, slots=True)
class HourView:
    start: datetime
    flows: float
    sent: float
    received: float


@dataclass(frozen=True, slots=True)
class ReceiverView:
    name: str
    waiting: int
    lost: int
    error: str | None


@dataclass(frozen=True, slots=True)
class StatusView:
    watching: bool
    source: str | None
    traffic_time: datetime | None
    read: int
    dropped: int
    devices: dict[Phase, int]
    open_incidents: dict[Status, int]
    receivers: list[ReceiverView]


def device_views(database: Database, only: int | None = None) -> list[DeviceView]:
    """Gravest first, then latest."""
    rows = database.run(
        "SELECT body, phase, learned, coalesce(gravest, ?) AS rank FROM devices LEFT JOIN "
        f"(SELECT i.device, min(i.rank) AS gravest FROM {_STANDING} GROUP BY 1) ON device = id "
        "WHERE id = coalesce(?, id) ORDER BY rank, last_seen DESC",
        *(Status.CLEAN.rank, only),
    )
    return [
        DeviceView(
            id=device.id,
            name=device.name,
            address=device.address,
            addresses=list(device.addresses),
            mac=device.own_mac,
            verdict=list(Status)[rank],
            baseline=Phase(phase),
            learned=learned,
            first_seen=moment(device.first_seen),
            last_seen=moment(device.last_seen),
        )
        for body, phase, learned, rank in rows
        for device in [loaded(Device, body)]
    ]


def baseline_view(database: Database, device_id: int) -> BaselineView | None:
    if (device := load_device(database, device_id)) is None:
        return None
    baseline = device.baseline
    peers, uses, serves = (
        sorted(key.removeprefix(kind) for key in baseline.usual if key.startswith(kind))
        for kind in (PEER, USED, SERVED)
    )
    return BaselineView(peers, uses, serves, max(baseline.peaks.values(), default=0))


def incident_views(
    database: Database,
    limit: int,
    offset: int = 0,
    device: int | None = None,
    is_open: bool | None = None,
    only: int | None = None,
) -> list[IncidentView]:
    """Open ones first, gravest first; then the latest."""
    rows = database.run(
        f"SELECT body, note FROM {_INCIDENTS} WHERE i.device = coalesce(?, i.device) "
        "AND is_open = coalesce(?, is_open) AND id = coalesce(?, id) ORDER BY "
        "CASE WHEN is_open AND note IS NULL THEN i.rank ELSE ? END, last_seen DESC, id "
        "LIMIT ? OFFSET ?",
        *(device, is_open, only, Status.CLEAN.rank, limit, offset),
    )
    return [
        IncidentView(
            id=incident.id,
            device=incident.device,
            subject=incident.subject,
            mac=incident.mac,
            name=incident.name,
            verdict=incident.verdict,
            label=incident.label,
            role=incident.role,
            score=round(incident.score, 4),
            open=incident.is_open,
            expected=note is not None,
            note=note or None,
            first_seen=moment(incident.first_seen),
            last_seen=moment(incident.last_seen),
            evidence=incident.evidence,
            flow=incident.flow,
        )
        for body, note in rows
        for incident in [loaded(Incident, body)]
    ]


def hour_views(database: Database, hours: int, device: int | None) -> list[HourView]:
    """Of the last `hours` of traffic, those in which there was any."""
    rows = database.run(
        "SELECT hour, total(flows), total(sent), total(received) FROM activity "
        "WHERE device = coalesce(?, device) AND hour > (SELECT max(hour) FROM activity) - ? "
        "GROUP BY hour ORDER BY hour",
        *(device, hours),
    )
    return [HourView(moment(hour * HOUR), *counts) for hour, *counts in rows]


def status_view(database: Database) -> StatusView:
    pulse = get_mark(database, Pulse) or Pulse("", 0, False, 0, 0, 0)
    phases = dict(database.run("SELECT phase, count(*) FROM devices GROUP BY 1"))
    ranks = dict(database.run(f"SELECT i.rank, count(*) FROM {_STANDING} GROUP BY 1"))
    receivers = database.run(
        "SELECT name, (SELECT count(*) FROM outbox WHERE id > delivered), lost, error "
        "FROM receivers ORDER BY name"
    )
    return StatusView(
        watching=pulse.is_running and time.time() < pulse.written + SILENT_SECONDS,
        source=pulse.source or None,
        traffic_time=moment(pulse.traffic_time) if pulse.traffic_time else None,
        read=pulse.read,
        dropped=pulse.dropped,
        devices={phase: phases.get(phase, 0) for phase in Phase},
        open_incidents={each: ranks.get(each.rank, 0) for each in Status if each.is_finding},
        receivers=[ReceiverView(*row) for row in receivers if row[0] in pulse.receivers],
    )
