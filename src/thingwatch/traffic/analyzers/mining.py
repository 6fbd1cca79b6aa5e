"""Miners, by what they say to their pools. No wallet or password is kept."""

import re

from thingwatch.traffic.analyzers.event_analyzer import EventAnalyzer
from thingwatch.traffic.batch import Batch
from thingwatch.traffic.findings import ISOLATE, Confidence, Rule
from thingwatch.traffic.keywords import Keywords
from thingwatch.traffic.labels import MINING

POOL_MINING = Rule(
    id="pool-mining",
    label=MINING,
    title="Speaks to a mining pool",
    wording="speaks {dialect} {place} {over}",
    advice=f"Unless you run this miner, it is infected. {ISOLATE}",
    technique="T1496",
    suppresses=("beacon", "held-channel", "retries", "dead-controller", "repeated-sessions"),
)
_KEYWORDS = Keywords([b'"method', b'"blob', b"mining", b"miner", b"xmrig", b"xmr-stak"])
_METHOD = rb'"method"\s*:\s*"'
# A blockchain node's own JSON-RPC has other methods, and no pool's login.
_DIALECTS = {
    "Stratum": re.compile(_METHOD + rb"mining\.(subscribe|authorize|submit|notify|set_difficulty)"),
    "Ethereum's pool protocol": re.compile(_METHOD + rb"eth_submitLogin"),
    "Monero's pool protocol": re.compile(
        rb'(?=.*"blob"\s*:)(?=.*"job_id"\s*:)(?=.*"target"\s*:)|(?=.*'
        + _METHOD
        + rb'submit")(?=.*"job_id")(?=.*"nonce")'
        rb"|(?=.*"
        + _METHOD
        + rb'login")(?=.*"pass"\s*:)(?=.*("algo"|"rigid"|"agent"\s*:\s*"[^"]*(?i:xmr|miner)))',
        re.DOTALL,
    ),
}
_MINER_AGENT = re.compile(rb"(?i)\b(cg|bfg|sg|cc|cpu|eth|nb|lol)miner\b|\bxmrig\b|\bxmr-stak\b")


class Mining(EventAnalyzer):
    rules = (POOL_MINING,)

    def add_events(self, batch: Batch) -> None:
        for at in _KEYWORDS.rows_in(batch.text, batch.payloads["data"]):
            data = batch.bytes_of(batch.payloads[at]["data"])
            for dialect, pattern in _DIALECTS.items():
                if (pattern.match if "Monero" in dialect else pattern.search)(data):
                    self.report_event(
                        POOL_MINING,
                        Confidence.PROBABLE,
                        batch.payloads[at],
                        facts={"dialect": dialect},
                    )
        for at in _KEYWORDS.rows_in(batch.text, batch.http["user_agent"]):
            if agent := _MINER_AGENT.search(batch.bytes_of(batch.http[at]["user_agent"])):
                facts = {"dialect": f"HTTP as the miner {agent[0].decode()}"}
                self.report_event(POOL_MINING, Confidence.PROBABLE, batch.http[at], facts=facts)
