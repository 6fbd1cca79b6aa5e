"""Restates the detector's charges for incidents and baselines."""

from dataclasses import replace

from thingwatch.core.addresses import address_of, address_text
from thingwatch.core.verdict import Evidence
from thingwatch.traffic.analyzers.baselines.observation import (
    Example,
    Observation,
    Role,
    microseconds,
)
from thingwatch.traffic.analyzers.baselines.visits import domain_key, network_key
from thingwatch.traffic.analyzers.windows.verdicts import Charge


def observation_of(charge: Charge) -> Observation:
    finding, evidence = charge.finding, charge.evidence
    case, window = finding.case, finding.example
    role = Role.SOURCE if charge.as_source else Role.TARGET
    source, target = window["source"], window["target"]
    return Observation(
        label=case.behaviour.label,
        role=role,
        verdict=charge.verdict,
        score=finding.score,
        case=f"{case.behaviour.name.lower()} {role} {evidence.peer} {case.protocol}/{case.port}",
        start=microseconds(evidence.start) if evidence.start else 0,
        end=microseconds(evidence.end) if evidence.end else 0,
        evidence=evidence,
        example=Example(
            *(address_text(address_of(source)), int(source["port"])),
            *(address_text(address_of(target)), int(target["port"])),
            int(window["protocol"]),
        ),
    )


def mac_of(charge: Charge) -> int:
    return int(charge.finding.example["source" if charge.as_source else "target"]["mac"])


def peer_keys(charge: Charge, name: str | None) -> list[str]:
    """By which a baseline would know the target."""
    target = charge.finding.case.target
    return [network_key(target), *([domain_key(name)] if name else [])] if target else []


def with_peer_name(evidence: Evidence, name: str | None) -> Evidence:
    if not name:
        return evidence
    return replace(evidence, summary=f"{evidence.summary} ({evidence.peer} is {name})")
