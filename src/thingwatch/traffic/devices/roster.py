"""Decides which of the hosts that were seen are devices to judge."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from thingwatch.core.addresses import Address, address_of, is_ipv4, is_private
from thingwatch.core.jit import Records
from thingwatch.traffic.analyzers.windows.features import Mask
from thingwatch.traffic.devices.hosts import FEW_FLOWS

BUSIEST_HOSTS = 10
BUSY_SHARE = 0.05  # of the busiest host's packets
LISTENER_PACKETS = 50  # a host that never sends is a device if it is sent this many
ROUTED_NETWORKS = 3
SUBNET_BROADCAST = 0xFF


@dataclass(frozen=True, slots=True)
class Roster:
    devices: dict[Address, Records]  # each one's row, with `mac` zero where it is not its own
    is_fallback: bool  # no host was at home, so these are the busiest
    forged: int  # sources at home that only ever took part in a flood
    routers: frozenset[int]  # MACs


def roster_of(
    hosts: Records, home_is_given: bool, involved: Collection[Address], flooded: Collection[Address]
) -> Roster:
    """`involved` hosts have findings; `flooded` ones were flooded by a crowd."""
    routers = _router_macs(hosts)
    at_home = hosts["is_home"] if home_is_given else hosts["is_home"] | _seem_local(hosts, routers)
    is_involved = _among(hosts["at"], involved)
    barely_seen = ~hosts["conversed"] & (hosts["flows"] <= FEW_FLOWS) & ~is_involved
    forged = barely_seen & _among(hosts["peer"], flooded)
    listens = hosts["received_packets"] >= LISTENER_PACKETS
    listens &= hosts["at"]["low"] & SUBNET_BROADCAST != SUBNET_BROADCAST
    chosen = at_home & ((hosts["sent_packets"] > 0) | listens | is_involved) & ~forged
    is_fallback = not chosen.any()
    if is_fallback:
        chosen = _busiest(hosts) & ~forged | is_involved
    if not home_is_given:  # forged sources hide the sender, so even a victim outside is shown
        chosen |= _among(hosts["at"], flooded)
    devices = hosts[chosen]
    _forget_borrowed_macs(devices, routers)
    by_address = {address_of(row["at"]): row for row in devices}
    return Roster(
        by_address, is_fallback, int((forged & at_home).sum()), frozenset(routers.tolist())
    )


def _among(endpoints: Records, addresses: Collection[Address]) -> Mask:
    found = np.isin(endpoints["low"], [low for _, low in addresses])
    found[found] = [address_of(endpoint) in addresses for endpoint in endpoints[found]]
    return found


def _busiest(hosts: Records) -> Mask:
    packets = hosts["sent_packets"] + hosts["received_packets"]
    chosen = np.zeros(len(hosts), np.bool_)
    chosen[np.argsort(-packets, kind="stable")[:BUSIEST_HOSTS]] = True
    return np.asarray(chosen & (packets >= BUSY_SHARE * packets.max(initial=0)))


def _router_macs(hosts: Records) -> Records:
    """MACs that stand for the internet: for several networks, or for a private host's IPv4 peer."""
    public = hosts[~is_private(hosts["at"]) & (hosts["at"]["mac"] != 0)]
    at = public["at"]
    ipv4 = is_ipv4(at["high"], at["low"])
    network = np.where(ipv4, at["low"] >> 16, at["high"] >> 32)
    order = np.lexsort((network, at["mac"]))
    macs, network = at["mac"][order], network[order]
    is_first = np.ones(len(macs), np.bool_)
    is_first[1:] = (macs[1:] != macs[:-1]) | (network[1:] != network[:-1])
    distinct, networks = np.unique(macs[is_first], return_counts=True)
    behind_nat = at["mac"][ipv4 & is_private(public["peer"]) & ~public["is_on_link"]]
    return np.union1d(distinct[networks >= ROUTED_NETWORKS], behind_nat)


def _seem_local(hosts: Records, routers: Records) -> Mask:
    """Public addresses that are on our side of the router, such as devices' global IPv6 ones."""
    macs = hosts["at"]["mac"]
    has_own_mac = (macs != 0) & ~np.isin(macs, routers)
    is_known_mac = np.isin(macs, macs[hosts["is_home"]]) & hosts["opened"]
    faces_router = np.isin(hosts["peer"]["mac"], routers) & ~is_private(hosts["peer"])
    # With no MACs to go by: of two public IPv6 hosts one is ours, and servers open nothing.
    is_ipv6_client = (
        (macs == 0) & hosts["opened"] & ~is_ipv4(hosts["at"]["high"], hosts["at"]["low"])
    )
    is_ipv6_client &= ~is_private(hosts["peer"]) & (hosts["flows"] > FEW_FLOWS)
    by_mac = has_own_mac & (is_known_mac | faces_router)
    return np.asarray(hosts["is_on_link"] | by_mac | is_ipv6_client)


def _forget_borrowed_macs(devices: Records, routers: Records) -> None:
    """A router's MAC is kept for the router alone: the one private IPv4 address that has it."""
    at = devices["at"]
    private_ipv4 = is_ipv4(at["high"], at["low"]) & is_private(at)
    macs, counts = np.unique(at["mac"][private_ipv4], return_counts=True)
    is_router = devices["is_on_link"] | private_ipv4 & np.isin(at["mac"], macs[counts == 1])
    at["mac"][np.isin(at["mac"], routers) & ~is_router] = 0
