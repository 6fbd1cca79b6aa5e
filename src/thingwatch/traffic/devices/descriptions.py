"""What devices say of themselves, and who made them."""

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from types import ModuleType

import numpy as np

from thingwatch.core.addresses import mac_number, parse_address
from thingwatch.core.jit import Bytes, Records
from thingwatch.traffic.batch import Batch
from thingwatch.traffic.devices.inventory import Device
from thingwatch.traffic.devices.names import NameTable
from thingwatch.traffic.keywords import Keywords, spans_of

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
            self._add_said(_DHCP_NAME, batch.text, batch.dhcp["client"], batch.dhcp["host_name"])
        if len(said := batch.announcements):
            is_typed = np.zeros(len(said), np.bool_)
            is_typed[_TYPE_WORDS.rows_in(batch.text, said["device_type"])] = True
            self._add_said(_TYPE, batch.text, said["orig"], spans_of(said["device_type"], is_typed))
            self._add_said(_MDNS_NAME, batch.text, said["orig"], said["host_name"])
            self._add_said(_MODEL, batch.text, said["orig"], said["model"])

    def describe(self, device: Device) -> None:
        """Bring the device's name and type up to date."""
        if not self._table.slots.state["used"][0]:
            return
        mac = mac_number(device.own_mac)
        addresses = [parse_address(each) for each in device.ip_addresses]
        keys = [(0, mac)] if mac else []

        def latest(kind: int, places: list[tuple[int, int]]) -> str | None:
            return next(filter(None, (self._table.get(kind, *place) for place in places)), None)

        by_dhcp = latest(_DHCP_NAME, keys or addresses)
        device.take_name(by_dhcp, latest(_MDNS_NAME, keys or addresses))
        announced = (latest(_TYPE, keys or addresses) or "").lower()
        kind = next((kind for word, kind in _TYPES.items() if word in announced), None)
        device.type = kind or latest(_MODEL, keys or addresses) or device.type

    def _add_said(self, kind: int, text: Bytes, senders: Records, spans: Records) -> None:
        """By MAC, since an address changes hands, and by address, since a log may have no MACs."""
        macs, has_text = senders["mac"], spans["length"] > 0
        self._table.add(kind, np.zeros_like(macs), macs, text, spans, has_text)
        self._table.add(kind, senders["high"], senders["low"], text, spans, has_text)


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
