"""Feeds damaged DNS, mDNS and DHCP messages to the name parsers, with Numba's bounds checks on.

python -m benchmarks.gateway.fuzz_names [--cases 600000] [--seed 0]
"""

import argparse
import os
import random
from collections import Counter

os.environ["NUMBA_BOUNDSCHECK"] = "1"

from tests.gateway import home
from tests.traffic.packets import source_of
from thingwatch.core.summary import Summary
from thingwatch.traffic.protocols.book import NameBook
from thingwatch.traffic.protocols.sighting import BY_DHCP, BY_DNS, BY_MDNS, NAME_BYTES
from thingwatch.traffic.readers.live.pieces import pieces_of

BATCH = 10_000
EDGES = (0, 1, 4, 12, 16, 28, 63, 64, 126, 127, 128, 0xBF, 0xC0, 0xFF)
SEEDS = {
    (53, 4000): [
        home.dns_answer("api.maker.example", home.CLOUD, "2001:db8::1", alias="a.cdn.example"),
        home.dns_answer("a" * 63 + "." + "b" * 60 + ".c", *(f"10.0.0.{n}" for n in range(20))),
    ],
    (5353, 5353): [home.mdns_announcement(name, home.CAMERA) for name in ("porch", "p" * 63)],
    (68, 67): [home.dhcp_request(bytes(6), name) for name in (b"porch", b"p" * NAME_BYTES)],
}


def damaged(message, chance):
    message = bytearray(message)
    for _ in range(chance.choice((1, 1, 2, 3, 8))):
        at, turn = chance.randrange(len(message) + 1), chance.random()
        if turn < 0.3 and len(message) > 240:
            at = chance.randrange(240, len(message))  # DHCP's options
        if turn < 0.6:
            message[at : at + 1] = [chance.choice((*EDGES, chance.randrange(256)))]
        elif turn < 0.7:
            message[at : at + 2] = [0xC0, chance.randrange(min(256, len(message) + 2))]
        elif turn < 0.85:
            del message[at : at + chance.choice((1, 4, len(message)))]
        else:
            message[at:at] = message[chance.randrange(at + 1) : at][:100] or chance.randbytes(3)
    return bytes(message)


def case(chance):
    ports = chance.choice(list(SEEDS))
    return home.datagram(
        home.CAMERA, home.PLUG, ports, damaged(chance.choice(SEEDS[ports]), chance)
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=600_000)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    chance, book, kinds, summary = random.Random(arguments.seed), NameBook(), Counter(), Summary()
    for _ in range(0, arguments.cases, BATCH):
        capture = home.capture((0, case(chance)) for _ in range(BATCH))
        for piece in pieces_of(source_of(capture), summary):
            for found in piece.sightings:
                assert ((found["length"] > 0) & (found["length"] <= NAME_BYTES)).all()
                kinds.update(found["kind"].tolist())
                book.add(found)
                at = found["high"], found["low"]
                names = book.of_peers(*at) + book.by_mdns(*at) + book.by_dhcp(found["low"])
                assert not any(min(name) < " " for name in names if name)
    print(
        f"{summary.read:,} cases, no fault. Names still read: {kinds[BY_DNS]:,} by DNS, "
        f"{kinds[BY_MDNS]:,} by mDNS, {kinds[BY_DHCP]:,} by DHCP"
    )


if __name__ == "__main__":
    main()
