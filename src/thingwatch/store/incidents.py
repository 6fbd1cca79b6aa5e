"""Incidents, and the behaviour that the operator expects."""

import time
from collections.abc import Iterable

from thingwatch.core.verdict import Role, Status
from thingwatch.store.bodies import dumped, loaded
from thingwatch.store.database import Database
from thingwatch.traffic.incidents import Incident, IncidentKey, Incidents


def load_incidents(database: Database) -> Incidents:
    rows = database.run("SELECT body FROM incidents WHERE is_open")
    incidents = Incidents(
        (loaded(Incident, body) for (body,) in rows), database.last_id("incidents")
    )
    incidents.expected = load_expected(database)
    return incidents


def load_incident(database: Database, incident_id: int) -> Incident | None:
    body = database.value("SELECT body FROM incidents WHERE id = ?", incident_id)
    return loaded(Incident, body) if body else None


def save_incidents(database: Database, incidents: Iterable[Incident]) -> None:
    for incident in incidents:
        database.run(
            "REPLACE INTO incidents VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            *(incident.id, time.time(), *incident.key, incident.verdict.rank),
            *(incident.is_open, incident.last_seen, dumped(incident)),
        )


def load_expected(database: Database) -> dict[IncidentKey, Status]:
    rows = database.run("SELECT device, label, role, rank FROM expected")
    return {(device, label, Role(role)): list(Status)[rank] for device, label, role, rank in rows}


def expect(database: Database, incident: Incident, note: str) -> None:
    """The incident is copied, so that its labels outlast the retention limit."""
    database.run(
        "REPLACE INTO expected VALUES (?, ?, ?, ?, ?, ?)",
        *(*incident.key, incident.verdict.rank, note, dumped(incident)),
    )


def stop_expecting(database: Database, incident: Incident) -> None:
    database.run("DELETE FROM expected WHERE (device, label, role) = (?, ?, ?)", *incident.key)


def expected_incidents(database: Database) -> list[tuple[Incident, str]]:
    """Those that were marked, each with its note."""
    rows = database.run("SELECT incident, note FROM expected ORDER BY device, label, role")
    return [(loaded(Incident, body), note) for body, note in rows]
