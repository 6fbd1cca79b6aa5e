"""Reads the addresses in a DNS or mDNS response (RFC 1035 and 6762)."""

from thingwatch.core.addresses import IPV4_MAPPED
from thingwatch.core.jit import Bytes, Record, Records, rare_step
from thingwatch.core.machine import be16, be32, be64, u8
from thingwatch.traffic.protocols.sighting import BY_DNS, BY_MDNS, NAME_BYTES

FLAGS, QUESTIONS, ANSWERS, AUTHORITIES, ADDITIONALS, HEADER = 2, 4, 6, 8, 10, 12
RESPONSE, OPCODE, ERROR_CODE = 0x8000, 0x7800, 0x000F
QUESTION_FIELDS, RECORD_LENGTH, RECORD_FIELDS = 4, 8, 10
TYPE_A, TYPE_AAAA = 1, 28
POINTER, POINTER_OFFSET, LONGEST_LABEL = 0xC0, 0x3FFF, 63
MOST_ADDRESSES, MOST_RECORDS, MOST_POINTERS = 16, 64, 16
BROKEN = -1
_DOT = ord(".")


@rare_step
def read_response(message: Bytes, sender: Record, is_multicast: bool, found: Records) -> int:
    """Fill in the start of `found`, and return how many.

    DNS gives the name that was asked for, not the alias that it led to. mDNS gives the name of
    the sender alone, so that one device cannot name another.
    """
    if len(message) < HEADER or be16(message, FLAGS) & (RESPONSE | OPCODE | ERROR_CODE) != RESPONSE:
        return 0
    questions, records = be16(message, QUESTIONS), be16(message, ANSWERS)
    if is_multicast:
        records += be16(message, AUTHORITIES) + be16(message, ADDITIONALS)
    elif questions != 1:
        return 0
    at, count = HEADER + 0, 0
    for _ in range(questions):
        at = _after_name(message, at)
        if at == BROKEN:
            return 0
        at += QUESTION_FIELDS
    for _ in range(min(records, MOST_RECORDS)):
        owner, fields = at, _after_name(message, at)
        if fields == BROKEN or fields + RECORD_FIELDS > len(message):
            break
        at = fields + RECORD_FIELDS + be16(message, fields + RECORD_LENGTH)
        if at > len(message) or count == MOST_ADDRESSES:
            break
        sighting = found[count]
        if not _read_address(message[fields + RECORD_FIELDS : at], be16(message, fields), sighting):
            continue
        if is_multicast and (sighting.high != sender.high or sighting.low != sender.low):
            continue
        sighting.kind = BY_MDNS if is_multicast else BY_DNS
        count += _read_name(message, owner if is_multicast else HEADER, sighting)
    return count


@rare_step
def _read_address(data: Bytes, record_type: int, sighting: Record) -> bool:
    if record_type == TYPE_A and len(data) == 4:
        sighting.high, sighting.low = 0, IPV4_MAPPED | be32(data, 0)
        return True
    if record_type == TYPE_AAAA and len(data) == 16:
        sighting.high, sighting.low = be64(data, 0), be64(data, 8)
        return True
    return False


@rare_step
def _after_name(message: Bytes, at: int) -> int:
    while at < len(message):
        size = u8(message, at)
        if size == 0:
            return at + 1
        if size > LONGEST_LABEL:
            return at + 2 if size >= POINTER else BROKEN
        at += 1 + size
    return BROKEN


@rare_step
def _read_name(message: Bytes, at: int, sighting: Record) -> bool:
    length = pointers = 0
    while at < len(message) and pointers <= MOST_POINTERS:
        size = u8(message, at)
        if size == 0:
            sighting.length = max(0, length - 1)
            return length > 0
        if size >= POINTER and at + 1 < len(message):
            at, pointers = be16(message, at) & POINTER_OFFSET, pointers + 1
            continue
        if size > LONGEST_LABEL or at + size >= len(message) or length + size >= NAME_BYTES:
            break
        for letter in range(size):
            sighting.name[length + letter] = message[at + 1 + letter]
        sighting.name[length + size] = _DOT
        at, length = at + size + 1, length + size + 1
    return False
