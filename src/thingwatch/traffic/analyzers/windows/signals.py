"""The rules of the windows, and what a model or a threshold says about windows."""

from dataclasses import dataclass

from thingwatch.traffic.analyzers.windows.features import Mask, Values, WindowFeatures
from thingwatch.traffic.findings import UNLESS_YOURS, Rule
from thingwatch.traffic.labels import BRUTE_FORCE, C2, FLOOD, SCAN

RETRIES = Rule(
    id="retries",
    stored_as="retrying",
    label=C2,
    title="Keeps retrying a server that does not answer",
    wording="{count:,} {outcome} connections {place} {over}{others}",
    advice="Find out whether the peer is the maker's cloud. If it is not, reset the device.",
    technique="T1071",
    can_be_usual=True,
    needs_every_packet=True,
    suppresses=("repeated-sessions", "sprayed-sessions"),
)
DOS = Rule(
    id="dos",
    stored_as="pair_flood",
    label=FLOOD,
    title="Floods one host",
    wording="{count:,} {what} {place} {over}{volume}",
    advice=UNLESS_YOURS,
    technique="T1498.001",
    has_port=False,
    has_victim=True,
    can_be_usual=True,
    needs_times=True,
    suppresses=(
        "scattered-scan", "retries", "repeated-sessions", "vertical-scan", "dead-controller",
        "beacon",
    ),
)  # fmt: skip
DDOS = Rule(
    id="ddos",
    stored_as="crowd_flood",
    label=FLOOD,
    title="Is flooded from many sources",
    wording="{count:,} {what} from {sources} {over}{volume}",
    advice="The sources may be forged.",
    technique="T1498",
    has_source=False,
    has_port=False,
    has_victim=True,
    can_be_usual=True,
    needs_times=True,
)
VERTICAL_SCAN = Rule(
    id="vertical-scan",
    stored_as="port_scan",
    label=SCAN,
    title="Probes many ports of one host",
    wording="{count:,} probes {place}, on {ports}, {over}",
    advice=UNLESS_YOURS,
    technique="T1046",
    has_port=False,
    has_victim=True,
    can_be_usual=True,
    suppresses=("scattered-scan", "dos", "dead-controller", "beacon", "held-channel"),
)
HORIZONTAL_SCAN = Rule(
    id="horizontal-scan",
    stored_as="sweep",
    label=SCAN,
    title="Probes one port of many hosts",
    wording="{count:,} probes to {reach} {over}, such as {example}",
    advice=UNLESS_YOURS,
    technique="T1046",
    has_target=False,
    can_be_usual=True,
    needs_every_packet=True,
    suppresses=("scattered-scan", "controller-list", "worm-scan", "multi-port-scan"),
)
SCATTERED_SCAN = Rule(
    id="scattered-scan",
    stored_as="scattered_sweep",
    label=SCAN,
    title="Probes assorted ports of assorted hosts",
    wording=HORIZONTAL_SCAN.wording,
    advice=UNLESS_YOURS,
    technique="T1046",
    has_target=False,
    has_port=False,
    can_be_usual=True,
    needs_every_packet=True,
)
REPEATED_SESSIONS = Rule(
    id="repeated-sessions",
    stored_as="guessing",
    label=BRUTE_FORCE,
    title="Opens hundreds of short, alike sessions to one service",
    wording="{count:,} short, alike sessions {place} {over}, of about {size} each",
    advice=UNLESS_YOURS,
    technique="T1110",
    has_victim=True,
    can_be_usual=True,
    needs_times=True,
    suppresses=("sprayed-sessions",),
)
SPRAYED_SESSIONS = Rule(
    id="sprayed-sessions",
    stored_as="spraying",
    label=BRUTE_FORCE,
    title="Opens short, alike sessions to one service of many hosts",
    wording="{count:,} short, alike sessions {place} of hosts such as {example} {over}, "
    "of about {size} each",
    advice=UNLESS_YOURS,
    technique="T1110.003",
    has_target=False,
    can_be_usual=True,
    needs_times=True,
)


@dataclass(frozen=True, slots=True)
class Signals:
    rule: Rule
    windows: WindowFeatures
    scores: Values
    raised: Mask  # enough for `suspicious`
    strong: Mask  # enough for `malicious`
    innocent_cause: str | None = None  # of the windows that are not strong
