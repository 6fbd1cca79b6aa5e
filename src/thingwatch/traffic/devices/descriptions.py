"""What devices say of themselves, and who made them."""

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from types import ModuleType

import numpy as np

from thingwatch.core.addresses import HALVES, mac_number, packed_address
from thingwatch.core.jit import Records
from thingwatch.traffic.batch import Batch
from thingwatch.traffic.devices.inventory import Device
from thingwatch.traffic.devices.names import NameTable
from thingwatch.traffic.keywords import Keywords

MAX_DESCRIPTIONS = 1 << 16
RANDOM_MAC = "random MAC"
_LOCALLY_ADMINISTERED = 1 << 41
_DHCP_NAME, _MDNS_NAME, _TYPE, _MODEL = range(4)
# By a part of an mDNS service or a UPnP device type.
_TYPES = {
    "_ipp": "printer", "_printer": "printer", "_pdl-": "printer", "printer": "printer",
    "_uscan": "printer", "_googlecast": "media player", "_airplay": "media player",
    "mediarenderer": "media player", "dial": "media player", "_amzn-wplay": "media player",
    "_raop": "speaker", "_sonos": "speaker", "zoneplayer": "speaker", "_spotify": "speaker",
    "camera": "camera", "_rtsp": "camera", "_axis-video": "camera", "_dcp.": "camera",
    "mediaserver": "media server", "_smb": "file server", "_afpovertcp": "file server",
    "internetgateway": "router", "_hue": "hub", "bridge": "hub", "_home-assistant": "hub",
    "_meshcop": "hub", "controllee": "plug", "insight": "plug", "lightswitch": "switch",
    "_hap": "smart-home accessory", "_matter": "smart-home accessory",
    "_esphome": "smart-home accessory", "_shelly": "smart-home accessory",
    "_miio": "smart-home accessory", "_workstation": "computer",
}  # fmt: skip
_TYPE_WORDS = Keywords(word.encode() for word in _TYPES)
_LOADING = threading.Lock()


class Descriptions:
    def __init__(self, capacity: int = MAX_DESCRIPTIONS) -> None:
        self._table = NameTable(capacity)

    def add(self, batch: Batch) -> None:
        if len(batch.dhcp):
            named = batch.dhcp[batch.dhcp["host_name"]["length"] > 0]
            client, macs = named["client"], named["client"]["mac"]
            self._table.add(_DHCP_NAME, np.zeros_like(macs), macs, batch.text, named["host_name"])
            # A log's flows may have no MAC to find the name by.
            self._table.add(
                _DHCP_NAME, client["high"], client["low"], batch.text, named["host_name"]
            )
        if len(said := batch.announcements):
            typed = said[_TYPE_WORDS.rows_in(batch.text, said["device_type"])]
            self._add_said(_TYPE, batch, typed, "device_type")
            self._add_said(_MDNS_NAME, batch, said, "host_name")
            self._add_said(_MODEL, batch, said, "model")

    def describe(self, device: Device) -> None:
        """Bring the device's name and type up to date."""
        if not self._table.slots.state["used"][0]:
            return
        mac = mac_number(device.own_mac)
        addresses = [HALVES.unpack(packed_address(each)) for each in device.ip_addresses]
        keys = [(0, mac)] if mac else []

        def latest(kind: int, places: list[tuple[int, int]]) -> str | None:
            return next(filter(None, (self._table.get(kind, *place) for place in places)), None)

        by_dhcp = latest(_DHCP_NAME, keys or addresses)
        device.take_name(by_dhcp, latest(_MDNS_NAME, keys or addresses))
        announced = (latest(_TYPE, keys or addresses) or "").lower()
        kind = next((kind for word, kind in _TYPES.items() if word in announced), None)
        device.type = kind or latest(_MODEL, keys or addresses) or device.type

    def _add_said(self, kind: int, batch: Batch, rows: Records, field: str) -> None:
        """Under the sender's address and under its MAC, since an address changes hands."""
        rows = rows[rows[field]["length"] > 0]
        sender = rows["orig"]
        self._table.add(kind, sender["high"], sender["low"], batch.text, rows[field])
        self._table.add(kind, np.zeros_like(sender["mac"]), sender["mac"], batch.text, rows[field])


def vendor_of(mac: str | None) -> str | None:
    """By the IEEE's register of MAC prefixes."""
    if not mac:
        return None
    if mac_number(mac) & _LOCALLY_ADMINISTERED:
        return RANDOM_MAC
    with _LOADING:
        vendor: str | None = _register().get_vendor(mac)
    return vendor


@cache
def _register() -> ModuleType:
    import asyncio

    import aiooui

    with ThreadPoolExecutor(1) as pool:  # the caller's thread may be running an event loop
        pool.submit(asyncio.run, aiooui.async_load()).result()
    return aiooui
