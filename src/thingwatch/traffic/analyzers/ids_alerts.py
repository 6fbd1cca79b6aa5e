"""Suricata's own alerts. Rule sets are noisy, so an alert only supports other signs."""

import re

from thingwatch.traffic.analyzers.event_analyzer import EventAnalyzer
from thingwatch.traffic.batch import Batch
from thingwatch.traffic.findings import Confidence, Rule
from thingwatch.traffic.labels import INDICATOR

GRAVEST, NOTABLE = 1, 2  # severities
# Rules about policy, games and file sharing have the gravest severity too.
_HOSTILE = re.compile("(?i)trojan|malware|command and control|exploit|mining|privilege|attack")

IDS_ALERT = Rule(
    id="ids-alert",
    label=INDICATOR,
    title="Set off a rule of Suricata",
    wording='Suricata\'s rule {number}, "{signature}", matched traffic {place}, {times}',
    advice="Look the rule up by its number.",
    technique="T1071",
)


class IdsAlerts(EventAnalyzer):
    rules = (IDS_ALERT,)

    def add_events(self, batch: Batch) -> None:
        if not len(batch.ids_alerts):
            return
        for alert in batch.ids_alerts[batch.ids_alerts["severity"] <= NOTABLE]:
            number, signature = int(alert["signature_id"]), batch.text_of(alert["signature"])
            if signature.startswith("THINGWATCH"):
                continue  # our own alerts, in the same file, are no second opinion
            is_grave = alert["severity"] == GRAVEST and _HOSTILE.search(
                batch.text_of(alert["category"])
            )
            self.report_event(
                IDS_ALERT,
                Confidence.HINT,
                alert,
                score=0.45 if is_grave else 0.2,
                facts={"number": number, "signature": signature},
                case=(IDS_ALERT.id, number, alert["orig"].tolist()[:2], alert["resp"].tolist()[:2]),
            )
