"""The names that the operator gives devices. They stand apart, since a watch rewrites devices."""

from thingwatch.store.bodies import loaded
from thingwatch.store.database import Database
from thingwatch.traffic.devices.inventory import Device


def set_own_name(database: Database, device_id: int, name: str | None) -> None:
    if name:
        database.run("REPLACE INTO own_names VALUES (?, ?)", device_id, name)
    else:
        database.run("DELETE FROM own_names WHERE device = ?", device_id)


def own_name(database: Database, device_id: int) -> str | None:
    name: str | None = database.value("SELECT name FROM own_names WHERE device = ?", device_id)
    return name


def own_names(database: Database) -> dict[str, str]:
    """By each device's MAC, or by its address where it has no MAC of its own."""
    rows = database.run("SELECT body, name FROM own_names JOIN devices ON id = device")
    named = ((loaded(Device, body), name) for body, name in rows)
    return {device.own_mac or device.address: name for device, name in named}
