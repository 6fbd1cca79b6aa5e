"""What detectors and baselines hand to incidents."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from enum import StrEnum

from thingwatch.core.verdict import Evidence, Status
from thingwatch.traffic.records import HOUR

DAY = 24 * HOUR


class Role(StrEnum):
    SOURCE = "source"
    TARGET = "target"


@dataclass(frozen=True, slots=True)
class Example:
    """One flow that took part, for looking it up in other tools. ICMP's source port is its type."""

    source: str
    source_port: int
    target: str
    target_port: int
    protocol: int


@dataclass(frozen=True, slots=True)
class Observation:
    """One case of a behaviour, as it now stands. Times are microseconds."""

    label: str
    role: Role
    verdict: Status
    score: float
    case: str  # tells it from the device's other cases
    start: int
    end: int
    evidence: Evidence
    example: Example


def microseconds(time: datetime) -> int:
    return (time - datetime.fromtimestamp(0, UTC)) // timedelta(microseconds=1)
