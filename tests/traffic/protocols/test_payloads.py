"""First bytes, services and echoes."""

import random

import pytest

from tests.traffic.packets import CLIENT, SERVER, capture
from tests.traffic.protocols import messages as m
from tests.traffic.protocols.messages import datagram, dialogue, echo, in_turn, rows_of
from thingwatch.core.summary import Summary

NOISE = random.Random(0).randbytes(200)


@pytest.mark.parametrize("opened", [True, False])
def test_the_first_segments_of_each_side(opened):
    turns = [b">cd /tmp\n", b"<\x7fELF" + bytes(900)] * 50
    rows = rows_of(dialogue(*turns, port=4444, opened=opened), "payloads")
    assert [(row.orig, row.is_orig, row.data) for row in rows] == [
        (CLIENT, True, b"cd /tmp\n"),
        (CLIENT, False, b"\x7fELF" + bytes(508)),
    ] * 6


def test_an_irc_password_is_left_out():
    packets = dialogue(b">PASS hunter2\r\nNICK bot\r\n", b">JOIN #a\r\n", port=23)
    assert [row.data for row in rows_of(packets, "payloads")] == [b"NICK bot\r\n", b"JOIN #a\r\n"]
    assert m.services_of(packets) == ["irc"]


@pytest.mark.parametrize("tag", [b"1", b"a1", b"a01", b"a001", b"A0001", b"A00001"])
def test_an_imap_password_is_left_out(tag):
    packets = dialogue(b">" + tag + b" LOGIN cam hunter2\r\nb NOOP\r\n", port=143)
    assert [row.data for row in rows_of(packets, "payloads")] == [b"b NOOP\r\n"]


def test_a_password_in_a_stream_s_url_is_masked():
    sent = b"DESCRIBE rtsp://admin:hunter2@10.0.0.5:554/live RTSP/1.0\r\n"
    (row,) = rows_of(dialogue(b">" + sent, port=554), "payloads")
    assert row.data == sent.replace(b"hunter2", b"*******")


@pytest.mark.parametrize(
    "data", [b"orf;wget x", b"M-SEARCH * HTTP/1.1\r\nST:uuid:`wget x`\r\n\r\n"]
)
@pytest.mark.parametrize("source_port", [40000, 137])
def test_the_first_datagram(data, source_port):
    packets = in_turn(*[datagram(data, ports=(source_port, 9034))] * 3)
    assert [row.data for row in rows_of(packets, "payloads")] == [data]


def test_a_flood_gives_few_rows_and_says_so():
    flood = [(n / 9000, datagram(NOISE, ports=(n + 6000, 9))) for n in range(3000)]
    summary = Summary()
    batches = m.batches_of(
        [*flood, (0.5, datagram(b"x", target="10.0.0.1", ports=(1, 9)))], summary
    )
    assert sum(len(batch.payloads) for batch in batches) == 256 + 4 + 1
    assert "2,740 packets in floods" in summary.notes[0]


@pytest.mark.parametrize("is_forged", [False, True], ids=["of any size", "from any address"])
def test_a_flood_does_not_hide_what_another_host_sends(is_forged):
    chance, exploit = random.Random(0), b"orf;wget x"

    def noise(port):
        if is_forged:
            return datagram(NOISE, chance.randbytes(4), ports=(port, 9))
        return datagram(NOISE[: chance.randint(1, 30)], ports=(port, 9))

    flood = [(n / 90_000, noise(n + 6000)) for n in range(30_000)]
    rows = rows_of([*flood, (0.5, datagram(exploit, "10.0.0.9", ports=(1, 9034)))], "payloads")
    assert (len(rows), rows[-1].data) == (256 + 4 + 1, exploit)


def test_packets_with_no_time_stamps_are_no_flood():
    packets = [(0, datagram(NOISE, ports=(n + 6000, 9))) for n in range(300)]
    assert len(rows_of(capture(packets, start=0), "payloads")) == 300


@pytest.mark.parametrize(
    ("service", "packets"),
    [
        ("mqtt", dialogue(b">\x10\x20\0\4MQTT\4\xc2hunter2")),
        ("smtp", dialogue(b"<220 mail\r\n", b">EHLO a\r\n", b">aHVudGVyMg==\r\n")),
        ("smb", dialogue(b">\0\0\0\x45\xffSMB")),
        ("bittorrent", dialogue(b">\x13BitTorrent protocol")),
        ("ssl", dialogue(b">\x17\3\3\0\2ab", opened=False)),
        ("bittorrent", in_turn(datagram(b"d1:ad2:id20:", ports=(1, 2)))),
        ("ntp", in_turn(datagram(b"\x23" + bytes(47), ports=(1, 123)))),
        ("quic", in_turn(datagram(b"\xc3\0\0\0\1" + NOISE, ports=(1, 2)))),
        ("stun", in_turn(datagram(b"\0\1\0\0\x21\x12\xa4\x42" + bytes(12), ports=(1, 2)))),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_services_whose_content_is_not_kept(service, packets):
    assert (m.services_of(packets), rows_of(packets, "payloads")) == ([service], [])


def test_a_port_alone_makes_no_service():
    assert m.services_of(dialogue(b">" + NOISE, port=443)) == [""]


@pytest.mark.parametrize(
    ("data", "is_patterned"),
    [
        (NOISE[:16] + bytes(range(16, 256)) * 4, True),
        (b"abcdefghijklmnopqrstuvwabcdefghi", True),
        (b"abcdefghijklmnopqrstuvw" * 40, True),
        (NOISE[:8] + bytes(1000), True),
        (b"", True),
        (NOISE, False),
    ],
    ids=range(6),
)
@pytest.mark.parametrize("hosts", [(CLIENT, SERVER), ("fd00::1", "fd00::2")])
def test_echoes(data, is_patterned, hosts):
    sent = [(data, False, 1), (data, True, 1), (data + b"x", True, 1), (data, True, 2)]
    rows = rows_of(in_turn(*(echo(*each, hosts) for each in sent)), "echoes")
    assert [(row.is_reply, row.is_matched, row.differs) for row in rows] == [
        (False, False, False),
        (True, True, False),
        (True, True, True),
        (True, False, False),
    ]
    assert {(row.orig, row.resp) for row in rows} == {hosts}
    assert (rows[0].payload_bytes, rows[0].is_patterned) == (len(data), is_patterned)
