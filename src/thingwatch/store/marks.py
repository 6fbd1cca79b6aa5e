"""Small records that a watch leaves: its place in a log, and how it is doing."""

from dataclasses import dataclass, field

from thingwatch.store.bodies import Body, dumped, loaded
from thingwatch.store.database import Database


@dataclass(frozen=True, slots=True)
class Pulse:
    source: str
    written: float  # seconds since 1970
    is_running: bool
    traffic_time: int
    read: int  # packets or flows, in this run
    dropped: int  # packets that the kernel had no room for
    receivers: list[str] = field(default_factory=list)


def set_mark(database: Database, mark: object) -> None:
    database.run("REPLACE INTO marks VALUES (?, ?)", type(mark).__name__, dumped(mark))


def get_mark(database: Database, kind: type[Body]) -> Body | None:
    body = database.value("SELECT body FROM marks WHERE name = ?", kind.__name__)
    return loaded(kind, body) if body else None
