"""Which incidents someone has looked at, and how far they had gone by then."""

from thingwatch.store.database import Database

WITH_REVIEWS = (
    "incidents i LEFT JOIN reviews r "
    "ON r.incident = i.id AND r.rank <= i.rank AND r.until = i.last_seen"
)
IS_EXPECTED, IS_REVIEWED = "(i.note IS NOT NULL)", "(r.incident IS NOT NULL)"
# A standing incident gives its device a verdict.
IS_STANDING = f"(NOT {IS_EXPECTED} AND (is_open OR NOT {IS_REVIEWED}))"


def review(database: Database, incident_id: int) -> None:
    """An incident that then goes on, or grows graver, needs another review."""
    database.run(
        "REPLACE INTO reviews SELECT id, rank, last_seen FROM incidents WHERE id = ?", incident_id
    )


def withdraw_review(database: Database, incident_id: int) -> None:
    database.run("DELETE FROM reviews WHERE incident = ?", incident_id)
