"""Keeps a row for each host. In a full table, active hosts at home stay and quiet ones go."""

from thingwatch.core.addresses import is_group, is_link_group, is_unspecified
from thingwatch.core.jit import Record, record, step
from thingwatch.core.slots import (
    ABSENT,
    PINNED,
    Slots,
    claim,
    digest,
    find,
    is_full,
    least_used,
    release,
)
from thingwatch.traffic.records import ENDPOINT

MAX_HOSTS = 1 << 17
MOST_CREDIT = 16
FEW_FLOWS = 3

HOST = record(
    key="i8",
    credit="u1",
    is_home="?",
    is_on_link="?",  # it sent to a group that no router forwards
    conversed="?",
    opened="?",
    at=ENDPOINT,
    peer=ENDPOINT,  # the latest that is no group
    first_seen="i8",
    last_seen="i8",
    flows="i8",
    sent_packets="i8",
    received_packets="i8",
)
HOST_STATE = record(pinned="i8", dropped="i8", blank=HOST)


@step
def note_host(hosts: Slots, state: Record, contact: Record, is_source: bool, admit: bool) -> None:
    """Add a contact to one of its two hosts. An unknown host gets a row only if `admit`."""
    at, peer = (contact.source, contact.target) if is_source else (contact.target, contact.source)
    if is_group(at.high, at.low) or is_unspecified(at.high, at.low):
        return
    key = digest(hosts, at.high, at.low, 0)
    slot = find(hosts, key)
    if slot == ABSENT:
        if not admit:
            return
        if is_full(hosts):
            slot = least_used(hosts)
            state.dropped += hosts.rows[slot].is_home and hosts.rows[slot].sent_packets > 0
            release(hosts, slot)
        slot = claim(hosts, key, state.blank)
        hosts.rows[slot].at, hosts.rows[slot].first_seen = at, contact.start
    host = hosts.rows[slot]
    _add(host, contact, is_source)
    if is_link_group(peer.high, peer.low):
        host.is_on_link = True
    elif not is_group(peer.high, peer.low):
        host.peer = peer
    host.at.mac = host.at.mac or at.mac
    if host.credit == PINNED:
        return
    is_real = host.sent_packets and (host.conversed or host.flows > FEW_FLOWS)
    if host.is_home and is_real and state.pinned < len(hosts.rows) // 2:  # some must be able to go
        host.credit = PINNED
        state.pinned += 1
    else:
        host.credit = min(MOST_CREDIT, host.flows - 1)


@step
def _add(host: Record, contact: Record, is_source: bool) -> None:
    host.is_home |= contact.source_is_home if is_source else contact.target_is_home
    host.conversed |= not contact.is_unwanted
    host.opened |= is_source
    host.first_seen = min(host.first_seen, contact.start)
    host.last_seen = max(host.last_seen, contact.end)
    host.flows += 1
    host.sent_packets += contact.sent_packets if is_source else contact.received_packets
    host.received_packets += contact.received_packets if is_source else contact.sent_packets
