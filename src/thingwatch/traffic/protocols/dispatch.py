"""Gives each segment that the meter picked to the parser that its content calls for."""

from thingwatch.core.jit import Bytes, Record, Records, kernel, step
from thingwatch.core.slots import ABSENT
from thingwatch.traffic.protocols import arp, dhcp, dns
from thingwatch.traffic.protocols.state import BATCH_ROWS, BATCH_TEXT
from thingwatch.traffic.records import ARP_FRAME, ICMP6, SERVICES, UDP

DNS, DHCP = SERVICES.index("dns"), SERVICES.index("dhcp")
LOCAL_NAME_PORTS = (137, 5353, 5355)


@kernel
def parse_segments(
    parsers: Records,
    conversations: Records,
    is_done: Records,
    segments: Records,
    packets: Records,
    chunk: Bytes,
    flows: Records,
) -> bool:
    """Go on from `next_segment`. False means that the tables must be emptied first."""
    parser = parsers[0]
    while parser.next_segment < len(segments):
        if parser.rows >= BATCH_ROWS or parser.text_used >= BATCH_TEXT:
            return False
        segment = segments[parser.next_segment]
        parser.next_segment += 1
        if segment.slot == ABSENT:
            parser.lone = parser.blank
        elif segment.is_first:
            conversations[segment.slot] = parser.blank
        conversation = parser.lone if segment.slot == ABSENT else conversations[segment.slot]
        if segment.is_record:
            flows[segment.number].service = conversation.service
        elif not conversation.is_done:
            packet = packets[segment.number]
            _read(parser, conversation, packet, chunk[packet.payload_start : packet.payload_end])
        if segment.slot != ABSENT:
            is_done[segment.slot] = conversation.is_done
    return True


@step
def _read(parser: Record, conversation: Record, packet: Record, data: Bytes) -> None:
    if packet.part == ARP_FRAME:
        arp.read_arp(parser, packet, data)
    elif packet.protocol == ICMP6 and packet.source.port in (arp.SOLICITATION, arp.ADVERTISEMENT):
        arp.read_neighbour(parser, packet, data)
    elif packet.protocol != UDP:
        conversation.is_done = True
    elif dhcp.is_dhcp(data):
        conversation.service = DHCP
        dhcp.read_dhcp(parser, packet, data)
    elif packet.source.port in LOCAL_NAME_PORTS or packet.target.port in LOCAL_NAME_PORTS:
        conversation.is_done = True
    elif dns.read_dns(parser, packet, data):
        conversation.service = DNS
