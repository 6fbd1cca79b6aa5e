"""Which incidents someone has looked at, and how far they had gone by then."""

from thingwatch.store.database import Database


def review(database: Database, incident_id: int) -> None:
    """An incident that then goes on, or grows graver, needs another review."""
    database.run(
        "REPLACE INTO reviews SELECT id, rank, last_seen FROM incidents WHERE id = ?", incident_id
    )


def withdraw_review(database: Database, incident_id: int) -> None:
    database.run("DELETE FROM reviews WHERE incident = ?", incident_id)
