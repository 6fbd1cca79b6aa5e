"""Incidents."""

import time
from collections.abc import Iterable

from thingwatch.core.verdict import Role
from thingwatch.store.bodies import dumped, loaded
from thingwatch.store.database import Database
from thingwatch.traffic.incidents import MAX_OPEN, Incident, Incidents


def load_incidents(database: Database) -> Incidents:
    rows = database.run("SELECT body FROM incidents WHERE is_open")
    closed = database.run(
        "SELECT device, label, role, max(last_seen) AS last FROM incidents WHERE NOT is_open "
        "GROUP BY device, label, role ORDER BY last DESC LIMIT ?",
        MAX_OPEN,
    )
    incidents = Incidents(
        (loaded(Incident, body) for (body,) in rows),
        database.last_id("incidents"),
        (((device, label, Role(role)), last) for device, label, role, last in reversed(closed)),
    )
    incidents.expected = load_expected(database)
    return incidents


def load_incident(database: Database, incident_id: int) -> Incident | None:
    body = database.value("SELECT body FROM incidents WHERE id = ?", incident_id)
    return loaded(Incident, body) if body else None


def save_incidents(database: Database, incidents: Iterable[Incident]) -> None:
    """Each keeps its note, which another process may have set meanwhile."""
    for incident in incidents:
        database.run(
            "REPLACE INTO incidents "
            "(id, written, device, label, role, rank, is_open, last_seen, body, note) "
            "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, (SELECT note FROM incidents WHERE id = ?))",
            *(incident.id, time.time(), *incident.key, incident.verdict.rank),
            *(incident.is_open, incident.last_seen, dumped(incident), incident.id),
        )


def load_expected(database: Database) -> set[int]:
    """The ids of the open incidents that allow rules cover."""
    rows = database.run("SELECT id FROM incidents WHERE is_open AND note IS NOT NULL")
    return {incident_id for (incident_id,) in rows}
