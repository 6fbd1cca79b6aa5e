"""Builds a pcap file of made-up conversations. Payloads are left out, as by a short snap length."""

import random
import socket
import struct
from collections.abc import Iterable

from thingwatch.traffic.meter.link import ETHER_IPV4, LINK_ETHERNET
from thingwatch.traffic.records import ACK, FIN, SECOND, SYN, TCP, UDP

_FILE_HEADER = struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 54, LINK_ETHERNET)
_RECORD = struct.Struct("<IIII")
_ETHERNET = struct.Struct(">6s6sH")
_IPV4 = struct.Struct(">BxHxxxxBBxx4s4s")
_TCP = struct.Struct(">HHIIBBHxxxx")
_UDP = struct.Struct(">HHHxx")
_IPV4_START, _TTL, _TCP_WORDS, _WINDOW = 0x45, 64, 5 << 4, 64240
_DELAY = 0.02


class SyntheticCapture:
    """Times are seconds after `start`. Hosts outside the router's /24 are reached through it."""

    def __init__(self, router: str, start: int, chance: random.Random) -> None:
        self._router = socket.inet_aton(router)
        self._start = start
        self._chance = chance
        self._frames: list[tuple[int, bytes, int]] = []

    def datagram(
        self, time: float, client: str, server: str, port: int, size: int, reply: int = 0
    ) -> None:
        own = self._port()
        self._add(time, client, server, UDP, _UDP.pack(own, port, _UDP.size + size), size)
        if reply:
            self._add(
                time + _DELAY, server, client, UDP, _UDP.pack(port, own, _UDP.size + reply), reply
            )

    def attempt(self, time: float, client: str, server: str, port: int) -> None:
        """A SYN that nobody answers."""
        self._segments(time, client, server, port, [(True, SYN, 0)])

    def session(
        self, time: float, client: str, server: str, port: int, sizes: Iterable[int]
    ) -> None:
        """A whole connection. Positive sizes are the client's; negative ones, the server's."""
        opening = [(True, SYN, 0), (False, SYN | ACK, 0), (True, ACK, 0)]
        data = [(size > 0, ACK, abs(size)) for size in sizes]
        first = data[0][0]  # who speaks first also closes
        closing = [(first, FIN | ACK, 0), (not first, FIN | ACK, 0), (first, ACK, 0)]
        self._segments(time, client, server, port, opening + data + closing)

    def to_pcap(self) -> bytes:
        records = (
            _RECORD.pack(*divmod(time, SECOND), len(frame), len(frame) + payload) + frame
            for time, frame, payload in sorted(self._frames)
        )
        return _FILE_HEADER + b"".join(records)

    def _segments(
        self,
        time: float,
        client: str,
        server: str,
        port: int,
        segments: list[tuple[bool, int, int]],
    ) -> None:
        hosts, ports = (server, client), (port, self._port())
        sequences = [self._chance.getrandbits(31) for _ in hosts]
        for turn, (side, flags, size) in enumerate(segments):
            acknowledged = sequences[not side] if flags & ACK else 0
            header = _TCP.pack(
                ports[side],
                ports[not side],
                sequences[side],
                acknowledged,
                _TCP_WORDS,
                flags,
                _WINDOW,
            )
            self._add(time + turn * _DELAY, hosts[side], hosts[not side], TCP, header, size)
            sequences[side] += size + bool(flags & (SYN | FIN))

    def _add(
        self, time: float, source: str, target: str, protocol: int, header: bytes, payload: int
    ) -> None:
        ends = socket.inet_aton(source), socket.inet_aton(target)
        ip = _IPV4.pack(_IPV4_START, _IPV4.size + len(header) + payload, _TTL, protocol, *ends)
        link = _ETHERNET.pack(self._mac(ends[1]), self._mac(ends[0]), ETHER_IPV4)
        self._frames.append((round((self._start + time) * SECOND), link + ip + header, payload))

    def _mac(self, address: bytes) -> bytes:
        return b"\x02\x00" + (address if address[:3] == self._router[:3] else self._router)

    def _port(self) -> int:
        return self._chance.randrange(32768, 61000)
