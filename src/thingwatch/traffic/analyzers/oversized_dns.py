"""DNS tunnels by their sizes alone, for sources that show no names."""

from collections.abc import Iterator

from thingwatch.core.jit import Records, kernel
from thingwatch.core.mixing import mix
from thingwatch.core.slots import digest
from thingwatch.core.text import size_text
from thingwatch.traffic.analyzers.analyzer import Analyzer, Context
from thingwatch.traffic.batch import Batch
from thingwatch.traffic.findings import ISOLATE, Confidence, Finding, Rule, graded
from thingwatch.traffic.labels import TUNNEL
from thingwatch.traffic.records import HOUR, UDP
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

MAX_PAIRS = 1 << 12
DNS_PORT = 53
QUERIES = 100  # within an hour
LARGE_QUERY, LARGE_REPLY = 150, 900  # an ordinary query has under 100 bytes
PADDING = 64  # DNSCrypt's queries are multiples of this

OVERSIZED_DNS = Rule(
    id="oversized-dns",
    label=TUNNEL,
    title="Exchanges far larger DNS messages than look-ups need",
    wording="{size} in {count:,} oversized DNS exchanges {place} {over}",
    advice=f"Capture its DNS to see the domain. Unless it runs a VPN, it is infected. {ISOLATE}",
    technique="T1071.004",
    has_target=False,
    can_be_usual=True,
)
_ROW = tally_row(size="i8")


class OversizedDns(Analyzer):
    rules = (OVERSIZED_DNS,)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._pairs = new_tallies(_ROW, context.capacity(MAX_PAIRS))
        self._sees_names = False

    def add_events(self, batch: Batch) -> None:
        self._sees_names |= len(batch.dns) > 0

    def add_flows(self, flows: Records, contacts: Records) -> None:
        if self._sees_names:
            return
        ports = contacts["target"]["port"], contacts["source"]["port"]
        if ((ports[0] == DNS_PORT) | (ports[1] == DNS_PORT)).any():
            _add(self._pairs, flows)

    def findings(self, final: bool) -> Iterator[Finding]:
        for row in self._pairs.to_report(final):
            yield Finding(
                rule=OVERSIZED_DNS,
                confidence=Confidence.PROBABLE,
                score=graded(row["count"], QUERIES, 1000 * QUERIES),
                **common_fields(row),
                facts={"size": size_text(row["size"])},
                innocent_cause="a VPN on port 53, or a resolver that passes a client's queries on",
            )


@kernel
def _add(pairs: Tallies, flows: Records) -> None:
    for flow in flows:
        client, server = flow.orig, flow.resp
        if server.at.port != DNS_PORT:
            client, server = flow.resp, flow.orig
        if (
            server.at.port != DNS_PORT
            or flow.protocol != UDP
            or flow.provisional
            or not client.packets
        ):
            continue
        is_large = (
            client.payload_bytes >= LARGE_QUERY * client.packets
            and client.payload_bytes % PADDING != 0
        )
        # A resolver gets large signed replies too, but asks each time from another port.
        is_download = (
            client.packets >= QUERIES and server.payload_bytes >= LARGE_REPLY * client.packets
        )
        if not (is_large or is_download):
            continue
        key = digest(pairs.slots, mix(client.at.high, client.at.low), 0, 0)
        row = tally_for(pairs, key, client.at, server.at, flow.start)
        if not row.level and flow.start - row.start > HOUR:
            restart(pairs, row, client.at, server.at, flow.start)
        count_event(row, flow.start, flow.start + flow.duration)
        row.count += client.packets - 1
        row.protocol, row.size = UDP, row.size + client.payload_bytes + server.payload_bytes
        reach_level(pairs, row, int(row.count >= QUERIES), row.end)
