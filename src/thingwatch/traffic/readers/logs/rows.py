"""Lines of separated cells to flow records. A line that makes no sense is counted and left out."""

import math

from thingwatch.core.jit import Bytes, Record, Records, kernel, rare_step, record, step
from thingwatch.core.machine import u8
from thingwatch.traffic import records
from thingwatch.traffic.meter.framing import LAST_SECOND
from thingwatch.traffic.readers.logs import cells
from thingwatch.traffic.readers.logs.cells import BAD, OTHER_PROTOCOL
from thingwatch.traffic.readers.logs.columns import (
    COLUMNS,
    CONN_STATE,
    DURATION,
    HISTORY,
    HOST,
    IP_BYTES,
    IP_PROTO,
    LOCAL,
    MAC,
    MISSED_BYTES,
    ORIG,
    PACKETS,
    PAYLOAD,
    PORT,
    PROTO,
    RESP,
    TS,
)
from thingwatch.traffic.records import FLOW, HISTORY_LETTERS, SECOND

MAX_COLUMNS = 1000
UNUSED = len(COLUMNS)  # where the cells that we do not read go
NO_FAULT, WRONG_WIDTH = -1, -2  # otherwise a fault is the column at fault
UNSET = -1
MAX_COUNT, MAX_PORT = 10**15, 65535
MOST_AT_ONCE, UNHURRIED_GAP = 20, 0.05  # packets in a flow of no duration; seconds between more
FULL_PACKET, TCP_HEADERS, OTHER_HEADERS = 1400, 40, 28
_NEWLINE, _SPACE, _COMMENT, _LAST_ASCII = b"\n #~"
_RESP_SILENT = (records.S0, records.SH, records.RSTOS0)

PARSER = record(
    separator="i8",
    width="i8",
    columns=("u1", MAX_COLUMNS),  # for each place in a line
    at="i8",
    flows="i8",
    broken="i8",
    guessed="i8",  # flows whose rate the log does not give
    first_fault="i8",
    fault_start="i8",
    fault_end="i8",
    fault="i8",  # of the line in hand, as are the spans of its cells
    starts=("i8", UNUSED + 1),
    ends=("i8", UNUSED + 1),
    blank=FLOW,
)


@kernel
def parse_lines(text: Bytes, parsers: Records, flows: Records, line_starts: Records) -> None:
    """Go on from `parser.at` until the text ends or `flows` is full. It ends with a newline."""
    parser = parsers[0]
    while parser.at < len(text) and parser.flows < len(flows):
        line_starts[parser.flows] = start = parser.at
        if not _split(text, parser) or u8(text, start) == _COMMENT:
            continue
        flows[parser.flows] = parser.blank
        if parser.fault == NO_FAULT:
            _read_flow(text, parser, flows[parser.flows])
        if parser.fault == NO_FAULT:
            parser.flows += 1
            continue
        parser.broken += 1
        if parser.first_fault == NO_FAULT:
            parser.first_fault, column = parser.fault, max(0, parser.fault)
            parser.fault_start, parser.fault_end = parser.starts[column], parser.ends[column]


@step
def _split(text: Bytes, parser: Record) -> bool:
    """Find the cells of the next line. Returns whether any holds something."""
    at, separator = parser.at, parser.separator
    place = filled = 0
    byte = separator
    while byte != _NEWLINE:
        start, byte = at, u8(text, at)
        while byte != separator and byte != _NEWLINE:
            at += 1
            byte = u8(text, at)
        end = at
        while start < end and u8(text, start) <= _SPACE:
            start += 1
        while start < end and u8(text, end - 1) <= _SPACE:
            end -= 1
        column = parser.columns[place] if place < parser.width else UNUSED
        parser.starts[column], parser.ends[column] = start, end
        at, place = at + 1, place + 1
        filled = place if start < end else filled
    parser.at = at
    parser.fault = NO_FAULT if filled <= parser.width <= place else WRONG_WIDTH
    return filled > 0


@step
def _span(parser: Record, column: int) -> slice:
    return slice(parser.starts[column], parser.ends[column])


@step
def _require(parser: Record, column: int, holds: bool) -> None:
    if not holds and parser.fault == NO_FAULT:
        parser.fault = column


@step
def _read_flow(text: Bytes, parser: Record, flow: Record) -> None:
    flow.start = _time(text[_span(parser, TS)])
    _require(parser, TS, 0 <= flow.start <= LAST_SECOND * SECOND)
    cell = text[_span(parser, PROTO)]
    protocol = BAD if cells.is_unset(cell) else cells.protocol(cell)
    _require(parser, PROTO, protocol != BAD)
    numbered = _count(text, parser, IP_PROTO, MAX_COUNT)
    flow.protocol = numbered if 0 <= numbered <= OTHER_PROTOCOL else protocol
    cell = text[_span(parser, DURATION)]
    has_duration = not cells.is_unset(cell)
    seconds = 0.0 if not has_duration else cells.number(cell, True)
    _require(parser, DURATION, -LAST_SECOND <= seconds <= LAST_SECOND)
    flow.duration = int(min(seconds, LAST_SECOND) * SECOND + 0.5) if seconds > 0 else 0
    flow.missed_bytes = max(0, _count(text, parser, MISSED_BYTES, math.inf))
    _read_history(text[_span(parser, HISTORY)], parser, flow)
    cell = text[_span(parser, CONN_STATE)]
    has_state = not cells.is_unset(cell)
    state = cells.state(cell) if has_state else records.OTH
    _require(parser, CONN_STATE, state != BAD)
    _require(
        parser, CONN_STATE, has_state or not cells.is_unset(text[_span(parser, RESP + PACKETS)])
    )
    headers = TCP_HEADERS if flow.protocol == records.TCP else OTHER_HEADERS
    flow.local_orig = _read_side(text, parser, ORIG, flow.orig, headers, state == records.SHR)
    flow.local_resp = _read_side(text, parser, RESP, flow.resp, headers, state in _RESP_SILENT)
    if not has_state and flow.protocol in (records.TCP, records.UDP):
        answered = records.SF if flow.orig.packets else records.SHR
        state = answered if flow.resp.packets else records.S0
    flow.state = state
    packets = flow.orig.packets + flow.resp.packets
    if not has_duration and packets > MOST_AT_ONCE:  # or a camera's stream would be a flood
        flow.duration = int(min(packets * UNHURRIED_GAP, LAST_SECOND) * SECOND)
    has_rate = (has_duration or packets <= MOST_AT_ONCE) and not cells.is_unset(
        text[_span(parser, ORIG + PACKETS)]
    )
    parser.guessed += not has_rate and parser.fault == NO_FAULT


@step
def _time(cell: Bytes) -> int:
    """From seconds or, as Zeek can also write it, milliseconds or ISO 8601."""
    count = cells.number(cell, True) if len(cell) else cells.NOT_A_NUMBER
    if count == cells.NOT_A_NUMBER:
        return cells.iso_time(cell)
    scale = 1000 if count > 10 * LAST_SECOND else SECOND
    return int(count * scale + 0.5) if 0 <= count <= 1000 * LAST_SECOND else BAD


@rare_step
def _count(text: Bytes, parser: Record, column: int, most: float) -> int:
    cell = text[_span(parser, column)]
    if cells.is_unset(cell):
        return UNSET
    count = cells.number(cell, False)
    _require(parser, column, 0 <= count <= most)
    return int(min(count, MAX_COUNT)) if count > 0 else 0


@step
def _read_history(cell: Bytes, parser: Record, flow: Record) -> None:
    if not cells.is_unset(cell):
        for at in range(min(len(cell), HISTORY_LETTERS)):
            flow.history[at] = u8(cell, at)
            _require(parser, HISTORY, _SPACE < u8(cell, at) <= _LAST_ASCII)


@rare_step
def _read_side(
    text: Bytes, parser: Record, first: int, side: Record, headers: int, silent: bool
) -> bool:
    """Sizes that the log leaves out are estimated from the rest. Returns whether it is local."""
    _require(parser, first + HOST, cells.address(text[_span(parser, first + HOST)], side.at))
    port = _count(text, parser, first + PORT, MAX_PORT)
    _require(parser, first + PORT, port != UNSET or first == ORIG)
    side.at.port = max(0, port)
    cell = text[_span(parser, first + MAC)]
    side.at.mac = 0 if cells.is_unset(cell) else cells.mac(cell)
    _require(parser, first + MAC, side.at.mac != BAD)
    packets = _count(text, parser, first + PACKETS, MAX_COUNT)
    ip_bytes = _count(text, parser, first + IP_BYTES, MAX_COUNT)
    payload = _count(text, parser, first + PAYLOAD, math.inf)  # Zeek's can be absurd
    if packets == UNSET:
        packets = 0 if silent else max(1, -(-max(ip_bytes, payload) // FULL_PACKET))
    side.packets = packets
    side.ip_bytes = max(0, payload) + headers * packets if ip_bytes == UNSET else ip_bytes
    side.payload_bytes = max(0, side.ip_bytes - headers * packets) if payload == UNSET else payload
    return cells.truth(text[_span(parser, first + LOCAL)])
