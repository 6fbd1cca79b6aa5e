"""Findings and hosts to one verdict a device."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator
from typing import NamedTuple

from thingwatch.core.addresses import Address, address_of, address_text, mac_text
from thingwatch.core.jit import Record
from thingwatch.core.text import counted
from thingwatch.core.verdict import DeviceVerdict, Evidence, Status
from thingwatch.traffic.analyzers.windows.evidence import evidence_of, moment
from thingwatch.traffic.analyzers.windows.findings import Finding
from thingwatch.traffic.analyzers.windows.signals import Behaviour

MAX_EVIDENCE = 8


class Charge(NamedTuple):
    """What one finding means for one device."""

    device: Address
    verdict: Status
    finding: Finding
    as_source: bool

    @property
    def evidence(self) -> Evidence:
        return evidence_of(self.finding, self.as_source, self.verdict)


def charges_of(finding: Finding, devices: Container[Address]) -> Iterator[Charge]:
    case, is_strong = finding.case, finding.is_strong
    source_is_device = case.source is not None and case.source in devices
    if case.source is not None and source_is_device:
        is_certain = is_strong and not finding.is_reflected
        yield Charge(
            case.source, Status.MALICIOUS if is_certain else Status.SUSPICIOUS, finding, True
        )
    if case.target is not None and case.target in devices and case.behaviour != Behaviour.RETRYING:
        if is_strong:
            yield Charge(case.target, Status.ATTACKED, finding, False)
        elif not source_is_device:  # or else one doubtful event would mark two devices
            yield Charge(case.target, Status.SUSPICIOUS, finding, False)


def charges_by_device(
    findings: Iterable[Finding],
    devices: Container[Address],
    keep: Callable[[Charge], bool] | None = None,
) -> dict[Address, list[Charge]]:
    """Gravest first, then longest."""
    charges = [charge for finding in findings for charge in charges_of(finding, devices)]
    by_device = defaultdict(list)
    for charge in sorted(filter(keep, charges), key=_gravity):
        by_device[charge.device].append(charge)
    return by_device


def uncharged(findings: Iterable[Finding], devices: Container[Address]) -> list[str]:
    """The findings in which no device takes part, in words."""
    lines = []
    for finding in sorted(findings, key=lambda found: -found.score):
        case = finding.case
        if case.source not in devices and case.target not in devices:
            host = case.source or case.target or (0, 0)
            summary = evidence_of(finding, case.source is not None, Status.SUSPICIOUS).summary
            lines.append(
                f"{address_text(host)} is no device, but shows {case.behaviour.label}: {summary}"
            )
    if len(lines) > MAX_EVIDENCE:
        lines[MAX_EVIDENCE:] = [f"and {counted(len(lines) - MAX_EVIDENCE, 'more such finding')}"]
    return lines


def _gravity(charge: Charge) -> tuple[int, bool, int, int]:
    tally = charge.finding.tally
    is_crowd = charge.finding.case.behaviour == Behaviour.CROWD_FLOOD
    return charge.verdict.rank, not is_crowd, tally.start - tally.end, tally.start


def device_verdict(source: str, host: Record, charges: list[Charge], score: float) -> DeviceVerdict:
    """`score` stands where there are no charges."""
    evidence = [charge.evidence for charge in charges[:MAX_EVIDENCE]]
    if len(charges) > MAX_EVIDENCE:
        evidence.append(Evidence(f"and {counted(len(charges) - MAX_EVIDENCE, 'lesser finding')}"))
    return DeviceVerdict(
        source=source,
        subject=address_text(address_of(host["at"])),
        verdict=charges[0].verdict if charges else Status.CLEAN,
        label=charges[0].finding.case.behaviour.label if charges else None,
        score=round(charges[0].finding.score if charges else score, 4),
        evidence=tuple(evidence),
        mac=mac_text(int(host["at"]["mac"])),
        first_seen=moment(host["first_seen"]),
        last_seen=moment(host["last_seen"]),
        flows=int(host["flows"]),
    )
