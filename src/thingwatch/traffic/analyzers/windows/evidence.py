"""Puts a finding into words, from the side of its source or of its target."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from thingwatch.core.addresses import Address, address_of, address_text
from thingwatch.core.text import counted, duration_text, size_text
from thingwatch.core.verdict import Evidence, Status
from thingwatch.traffic.analyzers.windows.findings import Finding, Tally
from thingwatch.traffic.analyzers.windows.signals import Behaviour
from thingwatch.traffic.contact import Count
from thingwatch.traffic.records import ICMP, SECOND, TCP, UDP

_PROTOCOLS = {TCP: "TCP", UDP: "UDP", ICMP: "ICMP"}
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_PROBES = (Count.UNANSWERED, Count.REFUSED, Count.EMPTY)


def moment(microseconds: int) -> datetime:
    return _EPOCH + timedelta(microseconds=int(microseconds))


def evidence_of(finding: Finding, as_source: bool, verdict: Status) -> Evidence:
    case, tally = finding.case, finding.whole or finding.tally
    peer = case.target if as_source else case.source
    count, words = _WORDINGS[case.behaviour](finding, tally, _place(finding, as_source))
    return Evidence(
        summary=words.format(over=_over(tally)),
        label=case.behaviour.label,
        verdict=verdict,
        peer=address_text(peer) if peer else None,
        port=case.port if case.protocol in (TCP, UDP) else None,
        count=count,
        start=moment(tally.start),
        end=moment(tally.end),
    )


def _over(tally: Tally) -> str:
    seconds = (tally.end - tally.start) / SECOND
    return f"{'over' if seconds >= 1 else 'in'} {duration_text(seconds)}"


def _with_port(address: Address, port: int | None) -> str:
    text = address_text(address)
    if port is None:
        return text
    return f"[{text}]:{port}" if ":" in text else f"{text}:{port}"


def _place(finding: Finding, as_source: bool) -> str:
    case = finding.case
    if as_source:
        return f"to {_with_port(case.target, case.port)}" if case.target else ""
    port = "" if case.port is None else f"to port {case.port} "
    return f"{port}from {address_text(case.source)}" if case.source else ""


def _protocol(finding: Finding) -> str:
    return _PROTOCOLS.get(int(finding.example["protocol"]), "IP")


def _distinct(tally: Tally, noun: str) -> str:
    return ("at least " if tally.windows > 1 else "") + counted(tally.distinct, noun)


def _volume(tally: Tally) -> str:
    seconds, size = (tally.end - tally.start) / SECOND, tally.count(Count.UNWANTED_BYTES)
    rate = (
        [f"{tally.count(Count.UNWANTED_PACKETS) / seconds:,.0f} a second"] if seconds >= 1 else []
    )
    parts = rate + ([size_text(size)] if size else [])
    return f" ({', '.join(parts)})" if parts else ""


def _retrying(finding: Finding, tally: Tally, place: str) -> tuple[int, str]:
    outcomes = {
        "unanswered": tally.count(Count.UNANSWERED),
        "refused": tally.count(Count.REFUSED),
        "dropped": tally.count(Count.CUT_OFF),
    }
    (most, count), *others = sorted(outcomes.items(), key=lambda outcome: -outcome[1])
    rest = "".join(f", and {number:,} {name}" for name, number in others if number)
    return count, f"{count:,} {most} connections {place} {{over}}{rest}"


def _pair_flood(finding: Finding, tally: Tally, place: str) -> tuple[int, str]:
    packets, flows = tally.count(Count.UNWANTED_PACKETS), tally.count(Count.FLOWS)
    if packets < flows / 2:
        return flows, f"{flows:,} connections {place} {{over}}"
    return packets, f"{packets:,} {_protocol(finding)} packets {place} {{over}}{_volume(tally)}"


def _crowd_flood(finding: Finding, tally: Tally, place: str) -> tuple[int, str]:
    packets = tally.count(Count.UNWANTED_PACKETS)
    kind = (
        "packets, mostly replies that it never asked for,"
        if finding.is_reflected
        else "unwanted packets"
    )
    return (
        packets,
        f"{packets:,} {kind} from {_distinct(tally, 'source')} {{over}}{_volume(tally)}",
    )


def _port_scan(finding: Finding, tally: Tally, place: str) -> tuple[int, str]:
    probes = tally.count(*_PROBES, Count.STRAY)
    ports = _distinct(tally, f"{_protocol(finding)} port")
    return probes, f"{probes:,} probes {place}, on {ports}, {{over}}"


def _example(finding: Finding) -> str:
    return f"such as {address_text(address_of(finding.example['target']))}"


def _sweep(finding: Finding, tally: Tally, place: str) -> tuple[int, str]:
    case, probes = finding.case, tally.count(*_PROBES, Count.STRAY)
    reach = f"{_distinct(tally, 'host')} by {_protocol(finding)}"
    if case.port is None:
        reach = f"{_distinct(tally, 'port')} of assorted hosts"
    elif case.protocol in (TCP, UDP):
        reach = f"{_distinct(tally, 'host')} on {_protocol(finding)} port {case.port}"
    return probes, f"{probes:,} probes to {reach} {{over}}, {_example(finding)}"


def _guessing(finding: Finding, tally: Tally, place: str) -> tuple[int, str]:
    sessions = tally.count(Count.BRIEF)
    size = size_text(tally.count(Count.SENT) / sessions)
    place = place or f"to port {finding.case.port} of hosts {_example(finding)}"
    return sessions, f"{sessions:,} short, alike sessions {place} {{over}}, of about {size} each"


_WORDINGS: dict[Behaviour, Callable[[Finding, Tally, str], tuple[int, str]]] = {
    Behaviour.RETRYING: _retrying,
    Behaviour.PAIR_FLOOD: _pair_flood,
    Behaviour.CROWD_FLOOD: _crowd_flood,
    Behaviour.PORT_SCAN: _port_scan,
    Behaviour.SWEEP: _sweep,
    Behaviour.SCATTERED_SWEEP: _sweep,
    Behaviour.GUESSING: _guessing,
    Behaviour.SPRAYING: _guessing,
}
