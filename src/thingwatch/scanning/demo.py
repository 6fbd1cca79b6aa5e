"""A synthetic day in a small home, in which a camera is infected. It is only written to a file."""

import random
import re
from pathlib import Path
from socket import inet_aton

from thingwatch.core.atomic import PAGE, OutputKind, atomic_file, refuse_overwrite
from thingwatch.core.source import PathLike
from thingwatch.outputs.synthetic_capture import SyntheticCapture
from thingwatch.scanning.scan import Scan, scan

CAPTURE, REPORT = "synthetic-home.pcap", "report.html"
MORNING = 1_767_254_400  # 2026-01-01 08:00 UTC
HOUR = 3600
DAY = 10 * HOUR
ROUTER, CAMERA, PLUG, SPEAKER, STORAGE, LAPTOP, PRINTER = (
    f"192.168.1.{last}" for last in (1, 23, 31, 40, 50, 64, 77)
)
# Outside hosts are in the ranges set aside for documentation and for benchmarks.
CLOUD, CLOCK, CONTROLLER = "198.51.100.20", "192.0.2.123", "203.0.113.9"
# A pcap file whose first packet is of that morning, and in which a device calls that cloud.
_DEMO_CAPTURE = OutputKind(
    "the demo's capture",
    rb"\A.{26}%b.*%b"
    % (re.escape((MORNING >> 16).to_bytes(2, "little")), re.escape(inet_aton(CLOUD))),
)


def demo(folder: PathLike = "thingwatch-demo") -> Scan:
    """Write the capture into `folder`. Iterating the result scans it and writes the report."""
    chance = random.Random(0)
    capture = SyntheticCapture(ROUTER, MORNING, chance)
    _ordinary_day(capture, chance)
    _infection(capture, chance)
    path, report = Path(folder) / CAPTURE, Path(folder) / REPORT
    refuse_overwrite(path, (), _DEMO_CAPTURE)
    refuse_overwrite(report, (), PAGE)
    with atomic_file(path) as draft:
        draft.write_bytes(capture.to_pcap())
    return scan(path, report=report)


def _outside(chance: random.Random) -> str:
    return f"198.{chance.choice((18, 19))}.{chance.randrange(256)}.{chance.randrange(1, 255)}"


def _ordinary_day(capture: SyntheticCapture, chance: random.Random) -> None:
    for device, period in (
        (CAMERA, 300),
        (PLUG, 120),
        (SPEAKER, 600),
        (STORAGE, 900),
        (PRINTER, 1800),
    ):
        for time in range(chance.randrange(period), DAY, period):
            capture.datagram(time, device, ROUTER, 53, 40, reply=90)
            capture.session(time + 0.1, device, CLOUD, 443, (chance.randint(300, 600), -1400))
        for time in range(chance.randrange(600), DAY, 1024):
            capture.datagram(time, device, CLOCK, 123, 48, reply=48)
    for _ in range(400):
        sizes = (600, *[-1400] * chance.randint(1, 8))
        capture.session(chance.uniform(HOUR, 5 * HOUR), LAPTOP, _outside(chance), 443, sizes)
    for time in range(0, DAY, 240):
        capture.datagram(time, SPEAKER, "239.255.255.250", 1900, 130)


def _infection(capture: SyntheticCapture, chance: random.Random) -> None:
    for time in range(2 * HOUR, DAY, 15):
        capture.attempt(time + chance.random(), CAMERA, CONTROLLER, 6667)
    for probe in range(1500):
        capture.attempt(3 * HOUR + probe / 5, CAMERA, _outside(chance), 23)
    for guess in range(400):
        login = (-40, chance.randint(6, 9), -12, chance.randint(6, 12), -18)
        capture.session(6 * HOUR + guess * 1.5, CAMERA, STORAGE, 23, login)
    for port in chance.sample(range(1, 1024), 40):
        capture.attempt(4 * HOUR + port / 100, LAPTOP, PRINTER, port)
