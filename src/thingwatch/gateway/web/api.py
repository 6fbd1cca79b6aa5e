"""The JSON API over a state folder."""

from typing import Annotated, TypeVar

from fastapi import APIRouter, HTTPException, Path, Query
from fastapi.responses import PlainTextResponse
from pydantic import BaseModel, Field

from thingwatch.outputs.expected_labels import labels_text
from thingwatch.store import allow_rules, views
from thingwatch.store import incidents as stored
from thingwatch.store.database import Database

LARGEST_ID, MOST_INCIDENTS, MOST_HOURS = 1 << 53, 1000, 24 * 366
Id = Annotated[int, Path(ge=0, le=LARGEST_ID)]
DeviceFilter = Annotated[int | None, Query(ge=0, le=LARGEST_ID)]
Item = TypeVar("Item")


class Expectation(BaseModel):
    note: str = Field("", max_length=500, description="Why it is harmless.")


def api_routes(database: Database) -> APIRouter:
    routes = APIRouter(prefix="/api")

    @routes.get("/status")
    def status() -> views.StatusView:
        """Whether a watch is running, what it has read, and how its receivers are doing."""
        return views.status_view(database)

    @routes.get("/devices")
    def devices() -> list[views.DeviceView]:
        """Every device, gravest first."""
        return views.device_views(database)

    @routes.get("/devices/{device_id}")
    def device(device_id: Id) -> views.DeviceView:
        return _found(next(iter(views.device_views(database, device_id)), None))

    @routes.get("/devices/{device_id}/baseline")
    def baseline(device_id: Id) -> views.BaselineView:
        """What has been learned as usual for a device."""
        return _found(views.baseline_view(database, device_id))

    @routes.get("/incidents")
    def incidents(
        device: DeviceFilter = None,
        is_open: Annotated[bool | None, Query(alias="open")] = None,
        limit: Annotated[int, Query(ge=1, le=MOST_INCIDENTS)] = 200,
        offset: Annotated[int, Query(ge=0, le=LARGEST_ID)] = 0,
    ) -> list[views.IncidentView]:
        """Open incidents by gravity, then the others from the latest back."""
        return views.incident_views(database, limit, offset, device, is_open)

    @routes.get("/incidents/{incident_id}")
    def incident(incident_id: Id) -> views.IncidentView:
        return _found(next(iter(views.incident_views(database, 1, only=incident_id)), None))

    @routes.put("/incidents/{incident_id}/expected")
    def expect(incident_id: Id, body: Expectation | None = None) -> views.IncidentView:
        """Allow this device the peers and ports in the evidence, unless it grows graver."""
        marked = _found(stored.load_incident(database, incident_id))
        allow_rules.expect(database, marked, body.note if body else "")
        return incident(incident_id)

    @routes.delete("/incidents/{incident_id}/expected")
    def stop_expecting(incident_id: Id) -> views.IncidentView:
        allow_rules.stop_expecting(database, _found(stored.load_incident(database, incident_id)))
        return incident(incident_id)

    @routes.get("/timeline")
    def timeline(
        device: DeviceFilter = None, hours: Annotated[int, Query(ge=1, le=MOST_HOURS)] = 168
    ) -> list[views.HourView]:
        """Flows and bytes by the hour, back from the latest traffic."""
        return views.hour_views(database, hours, device)

    @routes.get("/labels", response_class=PlainTextResponse)
    def labels() -> str:
        """The expected incidents, as a TOML labels file for `thingwatch train`."""
        return labels_text(allow_rules.expected_incidents(database))

    return routes


def _found(item: Item | None) -> Item:
    if item is None:
        raise HTTPException(404, "there is none with that id")
    return item
