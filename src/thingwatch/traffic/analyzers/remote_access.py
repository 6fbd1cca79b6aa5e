"""Connections in which the client offers itself: a shell, or a report of what machine it is."""

import re

from thingwatch.traffic.analyzers.commands import is_log
from thingwatch.traffic.analyzers.event_analyzer import EventAnalyzer
from thingwatch.traffic.batch import Batch
from thingwatch.traffic.findings import ISOLATE, Confidence, Rule
from thingwatch.traffic.keywords import Keywords
from thingwatch.traffic.labels import C2
from thingwatch.traffic.records import TCP

REPORT_FIELDS, SERVER_PORTS = 5, 1024
_RESTATEMENTS = ("held-channel",)

REVERSE_SHELL = Rule(
    id="reverse-shell",
    label=C2,
    title="Offers a shell to the host that it called",
    wording="offered a command shell over its own connection {place}",
    advice=f"Block the peer. {ISOLATE}",
    technique="T1059",
    suppresses=_RESTATEMENTS,
)
CHECK_IN = Rule(
    id="check-in",
    label=C2,
    title="Reports its system to a peer, as remote-access tools do",
    wording="reported its operating system and more, in no known protocol, {place}",
    advice=f"Unless this is your inventory agent: block the peer. {ISOLATE}",
    technique="T1219",
    suppresses=_RESTATEMENTS,
)
_KEYWORDS = Keywords(
    b"windows|win |win7|win8|win10|win20|winxp|winvista|winserver|uid=|job control|android|ps c:"
    b"|linux".split(b"|")
)
_SHELL = re.compile(
    rb"\s{0,4}(?:Microsoft Windows (?:XP )?\[Version|Windows PowerShell|PS [A-Z]:\\|"
    rb"uid=\d+\(\w+\) gid="
    rb"|[\w/: .()-]{0,80}(?:no job control|job control turned off))"
)
# Such tools join their fields with bars, or with a marker made of them.
_SYSTEM_FIELD = re.compile(
    rb"(?i)\|[^|\n]{0,12}(?:win(?:dows)? ?(?:xp|vista|server|7|8|10|11|20\d\d)"
    rb"|android \d|linux \d)[^|\n]{0,60}\|"
)


class RemoteAccess(EventAnalyzer):
    rules = (REVERSE_SHELL, CHECK_IN)

    def add_events(self, batch: Batch) -> None:
        if not len(payloads := batch.payloads):
            return
        is_offered = payloads["is_orig"] & ~payloads["is_command"] & (payloads["protocol"] == TCP)
        # Seen from its middle, a connection's client may really be the server of a shell.
        is_offered &= payloads["orig"]["port"] >= SERVER_PORTS
        for at in _KEYWORDS.rows_in(batch.text, payloads["data"], among=is_offered):
            event = payloads[at]
            data = batch.bytes_of(event["data"])
            if _SHELL.match(data):
                self.report_event(REVERSE_SHELL, Confidence.PROBABLE, event)
            elif (
                data.count(b"|") >= REPORT_FIELDS
                and _SYSTEM_FIELD.search(data)
                and not is_log(data)
            ):
                self.report_event(CHECK_IN, Confidence.PROBABLE, event)
