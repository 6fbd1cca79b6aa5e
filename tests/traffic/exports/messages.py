"""Builds NetFlow and IPFIX messages from their specifications, apart from the product."""

import ipaddress
import struct

from tests.traffic.packets import CLIENT, FLAGS, SERVER, START, capture, ip

UPTIME = 1_000_000  # milliseconds, at START
REVERSE = 29305


def packed(address):
    return ipaddress.ip_address(address).packed


def bits(flags):
    return sum(FLAGS[letter] for letter in flags)


def record_5(source, target, ports, flags="", packets=1, size=60, at=0.0, lasted=0.0, protocol=6):
    """`at` is in seconds from START."""
    times = (round(UPTIME + 1000 * time) % 2**32 for time in (at, at + lasted))
    counts = struct.pack(">8xIIIIHH", packets, size, *times, *ports)
    return packed(source) + packed(target) + counts + struct.pack(">xBB9x", bits(flags), protocol)


def netflow_5(records, at=0, sampling=0):
    uptime = (UPTIME + 1000 * at) % 2**32
    header = struct.pack(">HHIII6xH", 5, len(records), uptime, START + at, 0, sampling)
    return header + b"".join(records)


def netflow_9(*sets, source=0):
    return struct.pack(">HHIIII", 9, len(sets), UPTIME, START, 0, source) + b"".join(sets)


def ipfix(*sets, domain=0):
    body = b"".join(sets)
    return struct.pack(">HHIII", 10, 16 + len(body), START, 0, domain) + body


def a_set(number, body):
    return struct.pack(">HH", number, 4 + len(body)) + body


def number(value, length=4):
    return value.to_bytes(length)


def _specifiers(fields):
    """Each element, or (enterprise, element), has bytes; in a list, their length varies."""
    parts = []
    for element, value in fields.items():
        length = 0xFFFF if isinstance(value, list) else len(value)
        if isinstance(element, tuple):
            parts.append(struct.pack(">HHI", element[1] | 0x8000, length, element[0]))
        else:
            parts.append(struct.pack(">HH", element, length))
    return b"".join(parts)


def template(fields, version=10, own=256):
    head = struct.pack(">HH", own, len(fields))
    return a_set(2 if version == 10 else 0, head + _specifiers(fields))


def options(fields, version=10, own=300):
    """A template whose first field is its scope, and its record."""
    sizes = (len(fields), 1) if version == 10 else (4, 4 * len(fields) - 4)
    head = struct.pack(">HHH", own, *sizes)
    declared = a_set(3 if version == 10 else 1, head + _specifiers(fields) + b"\0\0")
    return declared + data(fields, own=own)


def data(*records, own=256):
    body = b""
    for value in (value for fields in records for value in fields.values()):
        if isinstance(value, list):
            (value,) = value
            body += number(len(value), 1) if len(value) < 255 else b"\xff" + number(len(value), 2)
        body += value
    return a_set(own, body + b"\0" * (-len(body) % 4))


def flow(more=None, source=CLIENT, target=SERVER):
    """Three unanswered SYNs."""
    ends = (27, 28) if ":" in source else (8, 12)
    fields = dict(zip(ends, map(packed, (source, target)), strict=True))
    fields |= {7: number(40000, 2), 11: number(23, 2), 4: b"\6", 6: number(bits("S"), 1)}
    return fields | {2: number(3), 1: number(180, 8)} | (more or {})


def datagram(message, exporter="192.168.1.1", collector="192.168.1.2"):
    header = struct.pack(">HHHH", 50000, 2055, 8 + len(message), 0)
    return ip(exporter, collector, 17, header + message)


def captured(*messages):
    return capture([(at / 1000, datagram(message)) for at, message in enumerate(messages)])
