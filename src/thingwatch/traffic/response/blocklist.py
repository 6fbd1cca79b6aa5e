"""Whom a firewall can block without cutting the network off, or hitting a bystander."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from ipaddress import ip_address

from thingwatch.core.addresses import (
    PRIVATE,
    in_networks,
    is_customary_for_routers,
    networks,
    packed_address,
    parse_address,
)
from thingwatch.core.jit import Records
from thingwatch.core.verdict import DeviceVerdict, Evidence, Role, Status
from thingwatch.intel.resolvers import PUBLIC_RESOLVERS
from thingwatch.traffic.analyzers.indicators import LISTED_URL
from thingwatch.traffic.analyzers.registry import RULES
from thingwatch.traffic.labels import FLOOD, INDICATOR, SCAN, SPOOFING
from thingwatch.traffic.response.story import has_victim_as_peer

_FORGEABLE = {FLOOD.name, SCAN.name, SPOOFING.name}  # these need no reply to reach their source
_PUBLIC_RESOLVERS = networks(PUBLIC_RESOLVERS.split())


@dataclass(frozen=True, slots=True)
class BlockEntry:
    address: str
    reason: str


@dataclass(frozen=True, slots=True)
class Blocklist:
    """`spared` would be listed, but for its reason. `errors` names inputs that were not read."""

    entries: tuple[BlockEntry, ...]
    spared: tuple[BlockEntry, ...] = ()
    errors: tuple[str, ...] = ()

    @property
    def addresses(self) -> list[str]:
        return [entry.address for entry in self.entries]


@dataclass(frozen=True, slots=True)
class Infrastructure:
    routers: Collection[str]
    resolvers: Collection[str]

    def why_needed(self, address: str) -> str | None:
        host = ip_address(address)
        if address in self.routers:
            return "it is a router"
        if address in self.resolvers or _is_in(_PUBLIC_RESOLVERS, address):
            return "it answers DNS for this network"
        if host.version == 4 and _is_in(PRIVATE, address) and is_customary_for_routers(int(host)):
            return "it may be the router"
        is_special = host.is_multicast or host.is_loopback or host.is_unspecified
        if is_special or host.is_link_local or address == "255.255.255.255":
            return "it stands for no one host beyond this link"
        return None


def blocklist_of(
    verdicts: Iterable[DeviceVerdict],
    infrastructure: Infrastructure,
    conversed: Collection[str] | None = None,
) -> Blocklist:
    """The devices are listed too if `conversed` is given: those that held a conversation."""
    entries: dict[str, str] = {}
    spared: dict[str, str] = {}
    for device in verdicts:
        for address, reason, doubt in (*_peers(device), *_own(device, conversed)):
            if why_not := infrastructure.why_needed(address) or doubt:
                spared.setdefault(address, why_not)
            else:
                entries.setdefault(address, reason)
    spared = {address: reason for address, reason in spared.items() if address not in entries}
    return Blocklist(_in_order(entries), _in_order(spared))


def _peers(device: DeviceVerdict) -> Iterator[tuple[str, str, str | None]]:
    for evidence in device.evidence:
        if evidence.peer and _is_guilty(evidence):
            way = "against" if evidence.role == Role.TARGET else "of"
            reason = f"{evidence.label} {way} {device.subject}"
            is_by_url = evidence.rule == LISTED_URL.id and evidence.peer_name
            is_proxy = evidence.label == INDICATOR.name and _is_in(PRIVATE, evidence.peer)
            yield evidence.peer, reason, "it serves others too" if is_by_url or is_proxy else None


def _is_guilty(evidence: Evidence) -> bool:
    """An attacker counts once it got in, which no forged source can."""
    if evidence.role == Role.TARGET:
        return evidence.rule in RULES and RULES[evidence.rule].is_breach
    return evidence.verdict == Status.MALICIOUS and not has_victim_as_peer(evidence)


def _own(
    device: DeviceVerdict, conversed: Collection[str] | None
) -> Iterator[tuple[str, str, str | None]]:
    if conversed is None or device.verdict != Status.MALICIOUS:
        return
    labels = {each.label for each in device.evidence if each.verdict == Status.MALICIOUS}
    is_real = device.subject in conversed or labels - _FORGEABLE
    doubt = None if is_real else "it held no conversation, so its address may be forged"
    for address in device.addresses:
        yield address, f"malicious device: {device.label}", doubt


def _is_in(listed: Records, address: str) -> bool:
    return bool(in_networks(listed, *parse_address(address)))


def _in_order(reasons: dict[str, str]) -> tuple[BlockEntry, ...]:
    return tuple(BlockEntry(each, reasons[each]) for each in sorted(reasons, key=packed_address))
