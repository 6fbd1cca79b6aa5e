import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.gateway import home
from tests.gateway.home import CAMERA, CLOUD, PLUG, ROUTER, datagram, dns_answer
from tests.traffic.packets import source_of
from thingwatch.core.addresses import HALVES, packed_address
from thingwatch.core.summary import Summary
from thingwatch.traffic.protocols.book import MAX_NAMES, NameBook
from thingwatch.traffic.protocols.sighting import SIGHTING
from thingwatch.traffic.readers.live.pieces import pieces_of


def book_of(*packets):
    book = NameBook()
    for piece in pieces_of(source_of(home.capture(enumerate(packets))), Summary()):
        for sightings in piece.sightings:
            book.add(sightings)
    return book


def address(text):
    return HALVES.unpack(packed_address(text))


def reply(message):
    return datagram(ROUTER, CAMERA, (53, 4000), message)


def test_a_peer_has_the_name_that_was_asked_for():
    book = book_of(reply(dns_answer("API.maker.example", CLOUD, "2001:db8::7", alias="x.cdn.test")))
    assert (
        book.of_peer(address(CLOUD)) == book.of_peer(address("2001:db8::7")) == "api.maker.example"
    )
    assert book.of_peer(address(PLUG)) is None


def test_every_answer_of_a_large_batch_is_read():
    answers = {f"10.0.{n // 250}.{n % 250}": f"h{n}.example" for n in range(1200)}
    book = book_of(*(reply(dns_answer(name, at)) for at, name in answers.items()))
    assert {at: book.of_peer(address(at)) for at in answers} == answers


def test_by_mdns_a_device_names_itself_and_no_other():
    announced = [home.mdns_announcement(*each) for each in (("Porch", CAMERA), ("Lie", PLUG))]
    book = book_of(*(datagram(CAMERA, "224.0.0.251", (5353, 5353), each) for each in announced))
    assert book.by_mdns(*np.array([address(CAMERA), address(PLUG)]).T) == ["Porch", None]


def test_a_dhcp_name_cannot_drive_a_terminal():
    ((_, packet),) = home.named(0, CAMERA, b"cam\x1b[2J\n\xff\0")
    macs = np.array([int.from_bytes(home.mac_of(CAMERA))])
    assert book_of(packet).by_dhcp(macs) == ["cam\\x1b[2J\\n\ufffd"]


def test_an_answer_cut_anywhere_names_nothing():
    message = dns_answer("api.maker.example", CLOUD)
    cut = [reply(message[:end]) for end in range(len(message))]
    assert book_of(*cut).of_peer(address(CLOUD)) is None


@pytest.mark.parametrize(
    "name", [b"\xc0\x0c", b"\x01a\xc0\x0c", b"\xc0\xff", (b"\x3f" + b"a" * 63) * 3 + b"\0"]
)
def test_looping_stray_and_overlong_names_are_left_out(name):
    sound = dns_answer("a", CLOUD)
    assert book_of(reply(sound)).of_peer(address(CLOUD)) == "a"
    assert book_of(reply(sound[:12] + name + sound[15:])).of_peer(address(CLOUD)) is None


@given(st.lists(st.from_regex(r"[a-z0-9]{1,30}", fullmatch=True), min_size=1, max_size=4))
def test_any_name_is_read_as_dnspython_wrote_it(labels):
    name = ".".join(labels)
    assert book_of(reply(dns_answer(name, CLOUD))).of_peer(address(CLOUD)) == name


def test_a_name_in_use_outlasts_a_flood_of_names():
    book = book_of(reply(dns_answer("kept.example", CLOUD)))
    book.of_peer(address(CLOUD))
    flood = np.zeros(3 * MAX_NAMES, SIGHTING)
    flood["low"] = np.arange(len(flood))
    book.add(flood)
    assert book.of_peer(address(CLOUD)) == "kept.example"
