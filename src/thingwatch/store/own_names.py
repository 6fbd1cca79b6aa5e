"""The names that the operator gives devices. They stand apart, since a watch rewrites devices."""

from thingwatch.store.database import Database


def set_own_name(database: Database, device_id: int, name: str | None) -> None:
    if name:
        database.run("REPLACE INTO own_names VALUES (?, ?)", device_id, name)
    else:
        database.run("DELETE FROM own_names WHERE device = ?", device_id)


def own_name(database: Database, device_id: int) -> str | None:
    name: str | None = database.value("SELECT name FROM own_names WHERE device = ?", device_id)
    return name
