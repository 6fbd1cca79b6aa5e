"""Sweeps that the windows miss: slow ones, those spread over a few ports, Mirai's, and spam."""

from collections.abc import Iterable, Iterator

import numpy as np

from thingwatch.core.addresses import is_group, is_ipv4
from thingwatch.core.jit import Record, Records, kernel, rare_step, step
from thingwatch.core.slots import ABSENT, Slots, digest, find
from thingwatch.core.text import counted, in_words
from thingwatch.traffic.analyzers.analyzer import Analyzer, Context
from thingwatch.traffic.devices.names import find_name
from thingwatch.traffic.devices.passive_dns import ANSWERED
from thingwatch.traffic.distinct import count_distinct
from thingwatch.traffic.findings import ISOLATE, Confidence, Finding, Rule, graded
from thingwatch.traffic.labels import FLOOD, SCAN
from thingwatch.traffic.ports import HIGHEST_SYSTEM_PORT, IS_WORM_TARGET, PORT_CLASSES, PortClass
from thingwatch.traffic.records import DAY, HOUR, TCP
from thingwatch.traffic.tallies import (
    Tallies,
    common_fields,
    count_event,
    new_tallies,
    reach_level,
    restart,
    tally_for,
    tally_row,
)

MAX_SWEEPERS = 1 << 14
PORTS = 8  # the most that one sweep is summed over
SMTP, UNDER_WAY = 25, 15  # a port; hosts
FAILING, ON_FEW_PORTS = 0.75, 0.8
STRAY_PEERS = 10  # of so many file sharers, fewer than one listen on a port that worms try
WORM, FEW_PORTS, MIRAI, MAIL = range(4)
# For each kind: the hosts that make it probable and certain, and the time in which they must come.
_LIMITS = np.array([(25, 100, DAY), (80, 0, 2 * HOUR), (3, 3, DAY), (30, 0, HOUR)])
_WORDING = "{count:,} failed attempts on {hosts:,} hosts, on {ports}, {over}, such as {example}"
_RESTATEMENTS = ("horizontal-scan", "scattered-scan", "controller-list")

WORM_SCAN = Rule(
    id="worm-scan",
    label=SCAN,
    title="Sweeps the internet for logins and management ports",
    wording=_WORDING,
    advice=ISOLATE,
    technique="T1595.001",
    has_target=False,
    has_port=False,
    suppresses=(*_RESTATEMENTS, "multi-port-scan"),
)
MULTI_PORT_SCAN = Rule(
    id="multi-port-scan",
    label=SCAN,
    title="Sweeps the internet on a few ports",
    wording=_WORDING,
    advice=f"Unless it runs peer-to-peer software, it is infected. {ISOLATE}",
    technique="T1595.001",
    has_target=False,
    has_port=False,
    can_be_usual=True,
    needs_every_packet=True,
    suppresses=_RESTATEMENTS,
)
MIRAI_SCAN = Rule(
    id="mirai-scan",
    label=SCAN,
    title="Sweeps as Mirai does",
    wording="{count:,} probes to {hosts:,} hosts, on {ports}, {over}, each with its target's "
    "address as its sequence number, as Mirai's have",
    advice=ISOLATE,
    technique="T1595.001",
    has_target=False,
    has_port=False,
    suppresses=(*_RESTATEMENTS, "worm-scan", "multi-port-scan"),
)
SPAM = Rule(
    id="spam",
    label=FLOOD,
    title="Sends mail straight to dozens of servers",
    wording="{count:,} connections to {hosts:,} mail servers {over}, such as {example}",
    advice=f"Unless it is your mail server: block port 25 outwards. {ISOLATE}",
    technique="T1496",
    has_target=False,
    has_port=False,
    can_be_usual=True,
)
_CAUSES = {FEW_PORTS: "peer-to-peer software", MAIL: "a mail server"}
_ROW = tally_row(kind="i8", answered="i8", elsewhere="i8", ports=("i4", PORTS), tries=("i8", PORTS))


class Sweeps(Analyzer):
    rules = (WORM_SCAN, MULTI_PORT_SCAN, MIRAI_SCAN, SPAM)  # by kind

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._sweepers = new_tallies(_ROW, context.capacity(MAX_SWEEPERS))

    def add_flows(self, flows: Records, contacts: Records) -> None:
        names = self.context.census.passive_dns.table.slots
        _add(self._sweepers, flows, contacts, names, PORT_CLASSES, IS_WORM_TARGET)

    def findings(self, final: bool) -> Iterator[Finding]:
        for row in self._sweepers.to_report(final):
            kind, hosts, fields = int(row["kind"]), int(row["distinct"]), common_fields(row)
            probable, confidence = _LIMITS[kind, 0], Confidence(row["level"])
            ports = [str(row["ports"][at]) for at in np.argsort(-row["tries"]) if row["tries"][at]]
            noun = counted(len(ports), "TCP port").partition(" ")[2]
            yield Finding(
                rule=self.rules[kind],
                confidence=confidence,
                score=graded(hosts, probable, 4 * probable, confidence == Confidence.CERTAIN),
                **fields,
                facts={
                    "hosts": hosts,
                    "ports": f"{noun} {in_words(ports)}",
                    "example": fields["target"],
                },
                case=("sweep", int(row["number"])),
                innocent_cause=_CAUSES.get(kind),
            )

    def notes(self) -> Iterable[str]:
        return self._sweepers.losses("possible sweep")


@kernel
def _add(
    sweepers: Tallies,
    flows: Records,
    contacts: Records,
    names: Slots,
    port_classes: Records,
    is_worm_target: Records,
) -> None:
    for at in range(len(flows)):
        contact, is_mirai = contacts[at], flows[at].sequence_is_target
        target, port = contact.target, contact.target.port & 0xFFFF
        if (
            contact.protocol != TCP
            or contact.is_interim
            or contact.is_turned
            or not contact.is_opened
        ):
            continue
        if (contact.target_is_home and not (is_mirai and contact.source_is_home)) or is_group(
            target.high, target.low
        ):
            continue
        port_class = port_classes[port]
        if port_class == PortClass.WEB and not (contact.is_probe or is_mirai):
            continue
        # A client looks its servers up. A sweep draws addresses.
        is_drawn = find_name(names, ANSWERED, target.high, target.low) == ABSENT
        is_ordinary = port_class in (
            PortClass.WEB.value,
            PortClass.FILE_SHARING.value,
            PortClass.INFRASTRUCTURE.value,
        )
        is_web = contact.is_probe and port_class in (
            PortClass.WEB.value,
            PortClass.ALTERNATE_WEB.value,
        )
        for kind in range(len(_LIMITS)):
            if kind == WORM:
                applies = is_drawn and (
                    is_worm_target[port] or (is_web and _is_sweeping(sweepers, contact))
                )
            elif kind == FEW_PORTS:
                applies = is_drawn and not is_ordinary
            elif kind == MAIL:  # many providers block the port, so looked-up servers count in vain
                applies = port == SMTP and not (contact.is_probe and is_drawn)
            else:
                applies = is_mirai
            if applies:
                _count(sweepers, contact, kind)
            elif kind == WORM and contact.is_probe and port > HIGHEST_SYSTEM_PORT:
                _count_elsewhere(sweepers, contact)


@step
def _is_sweeping(sweepers: Tallies, contact: Record) -> bool:
    """Worms try web interfaces too, but so does a browser in an outage. So these only add to it."""
    slot = find(sweepers.slots, digest(sweepers.slots, contact.source_lineage, WORM, 0))
    return bool(slot != ABSENT and sweepers.slots.rows[slot].distinct >= UNDER_WAY)


@step
def _count_elsewhere(sweepers: Tallies, contact: Record) -> None:
    slot = find(sweepers.slots, digest(sweepers.slots, contact.source_lineage, WORM, 0))
    if slot != ABSENT:
        sweepers.slots.rows[slot].elsewhere += 1


@rare_step
def _count(sweepers: Tallies, contact: Record, kind: int) -> None:
    source, target = contact.source, contact.target
    key = digest(sweepers.slots, contact.source_lineage, kind, 0)
    if not (contact.is_probe or kind >= MIRAI):
        slot = find(sweepers.slots, key)
        if slot != ABSENT:
            sweepers.slots.rows[slot].answered += 1
        return
    row = tally_for(sweepers, key, source, target, contact.start)
    probable, certain, span = _LIMITS[kind, 0], _LIMITS[kind, 1], _LIMITS[kind, 2]
    if not row.level and contact.start - row.start > span:
        restart(sweepers, row, source, target, contact.start)
    count_event(row, contact.start, contact.end)
    row.kind, row.source, row.protocol = kind, source, TCP
    on_few_ports = _count_port(row, target.port)
    # In IPv6, a client with a broken route fails at whole networks of servers.
    count_distinct(
        sweepers.seen, row, target.high, target.low if is_ipv4(target.high, target.low) else 0
    )
    holds = kind >= MIRAI or (on_few_ports and row.count >= FAILING * (row.count + row.answered))
    if kind == WORM and target.port > HIGHEST_SYSTEM_PORT:
        holds = holds and row.count * STRAY_PEERS >= row.elsewhere
    level = int(row.distinct >= probable) + int(0 < certain <= row.distinct)
    reach_level(sweepers, row, level * holds, contact.end)


@step
def _count_port(row: Record, port: int) -> bool:
    """Returns whether most attempts went to the ports that are kept."""
    rarest = total = 0
    place = ABSENT
    for at in range(PORTS):
        total += row.tries[at]
        if row.ports[at] == port:
            place = at
        if row.tries[at] < row.tries[rarest]:
            rarest = at
    if place == ABSENT:
        place, total = rarest, total - row.tries[rarest]
        row.ports[place], row.tries[place] = port, 0
    row.tries[place] += 1
    return bool(total + 1 >= ON_FEW_PORTS * row.count)
