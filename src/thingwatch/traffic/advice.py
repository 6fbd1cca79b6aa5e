"""What to do about a device, from the rules that its evidence names."""

from collections.abc import Iterable

from thingwatch.core.verdict import Evidence, Role
from thingwatch.traffic.analyzers.registry import RULES
from thingwatch.traffic.labels import LABELS


def advice_for(evidence: Iterable[Evidence]) -> list[str]:
    """Each piece of advice once, in the order of the evidence."""
    return list(dict.fromkeys(filter(None, map(_advice, evidence))))


def _advice(item: Evidence) -> str | None:
    if item.role == Role.TARGET:
        return LABELS[item.label].victim_advice if item.label in LABELS else None
    return RULES[item.rule].advice if item.rule in RULES else None
