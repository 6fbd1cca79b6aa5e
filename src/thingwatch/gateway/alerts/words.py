"""An alert for people, and as the JSON that programs get."""

from dataclasses import asdict
from typing import Any

import typer

from thingwatch.core.text import printable
from thingwatch.core.verdict import Role, advice_of
from thingwatch.outputs.json_lines import plain
from thingwatch.outputs.text import COLOURS
from thingwatch.traffic.incidents import NOTICE, Alert, Event


def plain_alert(alert: Alert) -> dict[str, Any]:
    times = ("time", "first_seen", "last_seen")
    return {
        **asdict(alert),
        **{name: getattr(alert, name).isoformat(timespec="microseconds") for name in times},
        "evidence": [plain(evidence) for evidence in alert.evidence],
        "advice": what_to_do(alert),
    }


def what_to_do(alert: Alert) -> str:
    return " ".join(advice_of(alert.evidence))


def advice_lines(alert: Alert) -> list[str]:
    """For an alert that is news: a reminder or a closing needs none."""
    is_news = alert.event in (Event.OPENED, Event.ESCALATED)
    return [f"What to do: {advice}"] if is_news and (advice := what_to_do(alert)) else []


def headline(alert: Alert) -> str:
    """One line, whatever the device calls itself."""
    return printable(f"{grade(alert)}: {_what(alert)}: {alert.evidence[0].summary}")


def terminal_text(alert: Alert) -> str:
    verdict = typer.style(grade(alert), fg=COLOURS[alert.verdict], bold=True)
    lines = [printable(f"    {evidence.summary}") for evidence in alert.evidence]
    lines += [f"    {line}" for line in advice_lines(alert)]
    return "\n".join(
        [f"{alert.time:%Y-%m-%d %H:%M:%S}  {verdict}  {printable(_what(alert))}", *lines]
    )


def grade(alert: Alert) -> str:
    return NOTICE if alert.kind == NOTICE else alert.verdict


def _what(alert: Alert) -> str:
    way = "by" if alert.role == Role.SOURCE else "against"
    name = f' "{alert.name}"' if alert.name else ""
    if alert.kind == NOTICE:
        return f"{alert.label.replace('-', ' ')} {alert.subject}{name}"
    return f"{alert.label} {way} {alert.subject}{name} (incident {alert.incident} {alert.event})"
