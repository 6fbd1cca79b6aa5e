"""Reads the host name in a DHCP request (RFC 2131 and 2132)."""

from thingwatch.core.jit import Bytes, Record, rare_step
from thingwatch.core.machine import be16, be32, u8
from thingwatch.traffic.protocols.sighting import BY_DHCP, NAME_BYTES

OPERATION, HARDWARE_LENGTH, CLIENT_MAC, COOKIE, OPTIONS = 0, 2, 28, 236, 240
REQUEST, MAC_BYTES, DHCP_COOKIE = 1, 6, 0x63825363
PAD, HOST_NAME, END = 0, 12, 255


@rare_step
def read_request(message: Bytes, sighting: Record) -> bool:
    """Whether it names its client; if so, `sighting` is filled in."""
    if len(message) < OPTIONS or be32(message, COOKIE) != DHCP_COOKIE:
        return False
    if u8(message, OPERATION) != REQUEST or u8(message, HARDWARE_LENGTH) != MAC_BYTES:
        return False
    at = OPTIONS + 0
    while at + 1 < len(message) and u8(message, at) != END:
        option, size = u8(message, at), u8(message, at + 1)
        if option == HOST_NAME and 0 < size <= NAME_BYTES and at + 2 + size <= len(message):
            sighting.kind, sighting.length, sighting.high = BY_DHCP, size, 0
            sighting.low = be16(message, CLIENT_MAC) << 32 | be32(message, CLIENT_MAC + 2)
            for letter in range(size):
                sighting.name[letter] = message[at + 2 + letter]
            return True
        at += 1 if option == PAD else 2 + size
    return False
