"""What a detector says about windows."""

from dataclasses import dataclass
from enum import Enum

from thingwatch.traffic.analyzers.windows.features import Mask, Values, WindowFeatures

C2, SCAN, FLOOD, BRUTE_FORCE = "c2", "scan", "flood", "brute-force"


class Behaviour(Enum):
    """Each has a label, and says which of source, target and port identify one case of it."""

    RETRYING = (C2, True, True, True)
    PAIR_FLOOD = (FLOOD, True, True, False)
    CROWD_FLOOD = (FLOOD, False, True, False)
    PORT_SCAN = (SCAN, True, True, False)
    SWEEP = (SCAN, True, False, True)
    SCATTERED_SWEEP = (SCAN, True, False, False)
    GUESSING = (BRUTE_FORCE, True, True, True)
    SPRAYING = (BRUTE_FORCE, True, False, True)

    def __init__(self, label: str, has_source: bool, has_target: bool, has_port: bool) -> None:
        self.label = label
        self.has_source = has_source
        self.has_target = has_target
        self.has_port = has_port


@dataclass(frozen=True, slots=True)
class Signals:
    behaviour: Behaviour
    windows: WindowFeatures
    scores: Values
    raised: Mask  # enough for `suspicious`
    strong: Mask  # enough for `malicious` and `attacked`
