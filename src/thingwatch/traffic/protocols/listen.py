"""Picks the names out of a batch of packets."""

import numpy as np

from thingwatch.core.jit import Bytes, Records, kernel
from thingwatch.traffic.protocols.dhcp import read_request
from thingwatch.traffic.protocols.dns import MOST_ADDRESSES, read_response
from thingwatch.traffic.protocols.sighting import SIGHTING
from thingwatch.traffic.readers.capture import PacketBatch
from thingwatch.traffic.records import UDP

DNS_PORT, DHCP_SERVER_PORT, MDNS_PORT = 53, 67, 5353
BATCH_SIGHTINGS = 512


def sightings_in(batch: PacketBatch) -> list[Records]:
    batches, at = [], 0
    while at < len(batch.packets):
        found = np.empty(BATCH_SIGHTINGS, SIGHTING)
        read, count = _listen(batch.packets[at:], batch.chunk, found)
        batches.append(found[:count])
        at += read
    return batches


@kernel
def _listen(packets: Records, chunk: Bytes, found: Records) -> tuple[int, int]:
    """Returns how many packets it read before `found` filled up, and how many names it found."""
    count = 0
    for at in range(len(packets)):
        packet = packets[at]
        if packet.protocol != UDP:
            continue
        if count + MOST_ADDRESSES >= len(found):
            return at, count
        message, sender = chunk[packet.payload_start : packet.payload_end], packet.source
        if sender.port in (DNS_PORT, MDNS_PORT):
            count += read_response(message, sender, sender.port == MDNS_PORT, found[count:])
        elif packet.target.port == DHCP_SERVER_PORT:
            count += read_request(message, found[count])
    return len(packets), count
