"""Peer-to-peer bots: hundreds of nameless peers on assorted high ports, and no files moved."""

from collections.abc import Iterator

from thingwatch.core.addresses import is_group
from thingwatch.core.jit import Records, kernel
from thingwatch.core.slots import ABSENT, Slots, digest
from thingwatch.traffic.analyzers.analyzer import Analyzer, Context
from thingwatch.traffic.devices.names import find_name
from thingwatch.traffic.devices.passive_dns import ANSWERED
from thingwatch.traffic.distinct import count_distinct, is_new
from thingwatch.traffic.findings import Confidence, Finding, Rule, graded
from thingwatch.traffic.labels import C2
from thingwatch.traffic.records import HOUR, MINUTE, TCP, UDP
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

MAX_HOSTS = 1 << 14
PEERS, PORTS, ANSWERING, SHORTEST_SPAN, LONGEST_SPAN = 200, 80, 10, 5 * MINUTE, 6 * HOUR
HIGH_PORTS = 1024
FILE_BYTES, FILE_SHARING_FLOWS = 200_000, 5

PEER_SWARM = Rule(
    id="peer-swarm",
    label=C2,
    title="Keeps in touch with hundreds of nameless peers",
    wording="calls {peers:,} nameless peers on {ports:,} high ports {over}, such as {example}, "
    "and moves no files",
    advice="Look for peer-to-peer software on it. If it can run none, reset it and update it.",
    technique="T1090.003",
    has_target=False,
    has_port=False,
    can_be_usual=True,
    suppresses=("scattered-scan",),
)
_ROW = tally_row(ports="i8", answered="i8", bulky="i8")


class Peers(Analyzer):
    rules = (PEER_SWARM,)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._hosts = new_tallies(_ROW, context.capacity(MAX_HOSTS))

    def add_flows(self, flows: Records, contacts: Records) -> None:
        _add(self._hosts, flows, contacts, self.context.census.passive_dns.table.slots)

    def findings(self, final: bool) -> Iterator[Finding]:
        for row in self._hosts.to_report(final):
            fields, peers = common_fields(row), int(row["distinct"])
            shares_files = row["bulky"] >= FILE_SHARING_FLOWS
            yield Finding(
                rule=PEER_SWARM,
                confidence=Confidence.HINT if shares_files else Confidence.PROBABLE,
                score=0.2 if shares_files else graded(peers, PEERS, 100 * PEERS),
                **fields,
                facts={"peers": peers, "ports": int(row["ports"]), "example": fields["target"]},
                case=(PEER_SWARM.id, int(row["number"])),
                innocent_cause="idle file-sharing software",
            )


@kernel
def _add(hosts: Tallies, flows: Records, contacts: Records, names: Slots) -> None:
    for at in range(len(flows)):
        flow, contact = flows[at], contacts[at]
        source, peer = contact.source, contact.target
        if contact.target_is_home or peer.port < HIGH_PORTS or contact.protocol not in (TCP, UDP):
            continue
        if (
            contact.is_interim
            or contact.is_turned
            or not contact.is_opened
            or source.port < HIGH_PORTS
        ):
            continue
        if (
            is_group(peer.high, peer.low)
            or find_name(names, ANSWERED, peer.high, peer.low) != ABSENT
        ):
            continue
        key = digest(hosts.slots, contact.source_lineage, 0, 0)
        row = tally_for(hosts, key, source, peer, contact.start)
        if not row.level and contact.start - row.start > LONGEST_SPAN:
            restart(hosts, row, source, peer, contact.start)
        count_event(row, contact.start, contact.end)
        row.source, row.protocol = source, contact.protocol
        row.bulky += flow.orig.payload_bytes + flow.resp.payload_bytes >= FILE_BYTES
        if count_distinct(hosts.seen, row, peer.high, peer.low):
            row.answered += flow.resp.payload_bytes > 0
            row.ports += is_new(hosts.seen, row.number, -1, peer.port)
        is_swarm = row.distinct >= PEERS and row.ports >= PORTS and row.answered >= ANSWERING
        reach_level(hosts, row, int(is_swarm and row.end - row.start >= SHORTEST_SPAN), contact.end)
