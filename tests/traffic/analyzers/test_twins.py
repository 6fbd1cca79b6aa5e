"""Harmless traffic that looks like an infection. All of it is synthetic."""

import string

import pytest

from tests.traffic import scenes
from tests.traffic.analyzers import home
from tests.traffic.analyzers.home import (
    CLOUD,
    HOUR,
    MINUTE,
    PEER,
    arp,
    calls,
    dialogue,
    ftp_login,
    letters,
    lookup,
    lookups,
    mac,
    paced,
    request,
    routine,
)
from tests.traffic.packets import ip, talk, udp
from tests.traffic.protocols.messages import SSH_KEY_EXCHANGE, client_hello
from tests.traffic.scenes import DEVICE, NEIGHBOUR, ROUTER, exchange, joined, outside, own_port, syn

HEX = string.hexdigits[:16]
PING = bytes(range(56))


def named_heartbeat(port):
    return lambda chance: (
        lookup(0, "hb.maker.example.com", PEER) + calls(paced(chance, 900, 20), port=port)
    )


def hard_coded(port):
    return lambda _: (
        routine(6 * HOUR) + joined(exchange(n * 64, DEVICE, PEER, port, n) for n in range(330))
    )


def lasting(port):
    return lambda _: routine(8 * HOUR) + home.held(">A:30 <A:30 " * 400, 900, PEER, port)


def cached_name(chance):
    turns = b">" + client_hello(b"api.maker.example.com"), b"<" + bytes(900)
    return routine(6 * HOUR) + joined(
        dialogue(time, *turns, port=443) for time in paced(chance, 600, 30)
    )


def encrypted_dns(chance):
    sites = [
        dialogue(
            n * 9,
            b">" + client_hello(b"s%d.example.com" % n),
            b"<ok",
            server=outside(chance),
            port=443,
        )
        for n in range(30)
    ]
    return routine(3 * HOUR) + joined(sites) + calls(paced(chance, 150, 60))


def file_sharing_with_long_sessions(chance):
    script = ">A:68 <A:60000 " * 4 + ">A:4 <A:4 " * 100
    return routine(4 * HOUR) + joined(
        home.held(script, 600 + n, outside(chance), chance.randrange(10000, 60000), n, 50)
        for n in range(60)
    )


def cloud_outages_between_long_sessions(_):
    def spell(n):
        retries = [syn(n * 6 * HOUR + 5.2 * HOUR + at * 4, PEER, 9999, 99 + at) for at in range(15)]
        return home.held(">A:30 <A:30 " * 300 + ">R", n * 6 * HOUR, PEER, 9999, n) + retries

    return joined(map(spell, range(30)))


def ad_blocker(chance):
    names = [f"{chance.choice(['ads', 'pixel', 'stats'])}.tracker{n}.com" for n in range(200)]
    return lookups([*names, "adserver.net", "popunder.com", "beacons.org"], rcode=3)


def resolver_for_a_home(chance):
    """Its clients' typing errors and blocked names add up."""
    hosts = chance.choices(["www", "cdn", "m", "api"], k=90)
    names = [f"{host}.{letters(chance, chance.randint(4, 11), 'aeilnorst')}.com" for host in hosts]
    return lookups(names, 20, resolver=PEER, rcode=3)


def ssh_backups(_):
    login = (
        *SSH_KEY_EXCHANGE,
        b">" + bytes(44),
        b"<" + bytes(44),
        b">" + bytes(600),
        b"<" + bytes(28),
    )
    return joined(
        dialogue(
            n * 20, *login, b">" + bytes(1400), *[b"<" + bytes(1400)] * 8, server=NEIGHBOUR, port=22
        )
        for n in range(60)
    )


def digest_authentication(_):
    def poll(time):
        ends = {"host": NEIGHBOUR, "server": NEIGHBOUR}
        asked = request(time, "/snapshot", status=401, **ends)
        return asked + request(
            time + 0.2, "/snapshot", headers="Authorization: Digest x\r\n", **ends
        )

    return joined(poll(n * 10) for n in range(60))


def talking(time, last):
    return calls([time], CLOUD, device=f"192.168.1.{last}")


def takeover(repeats):
    """Another MAC announces the neighbour's address to everyone."""

    def scene(_):
        before = (
            arp(0, mac(30), NEIGHBOUR, ROUTER) + arp(1, mac(20), DEVICE, ROUTER) + talking(2, 20)
        )
        told = (arp(60 + n, mac(20), NEIGHBOUR, NEIGHBOUR, is_reply=True) for n in range(repeats))
        asked = arp(90, mac(1), ROUTER, NEIGHBOUR) + arp(
            90.01, mac(20), NEIGHBOUR, ROUTER, mac(1), True
        )
        return before + joined(told) + asked + arp(200, mac(30), NEIGHBOUR, NEIGHBOUR)

    return scene


def proxy_arp(_):
    def answered(n):
        address = f"192.168.1.{100 + n % 12}"
        return arp(n * 30, mac(1), ROUTER, address) + arp(
            n * 30 + 0.01, mac(20), address, ROUTER, mac(1), True
        )

    own = joined(arp(n, mac(100 + n), f"192.168.1.{100 + n}", ROUTER) for n in range(12))
    return (
        own + joined(map(answered, range(1, 60))) + arp(0, mac(20), DEVICE, ROUTER) + talking(0, 20)
    )


def link_sweeps(sender, last, rounds):
    return lambda _: (
        talking(0, 20)
        + joined(
            arp(turn * 20 * MINUTE + n / 50, mac(last), sender, f"192.168.1.{n}")
            for turn in range(rounds)
            for n in range(2, 254)
        )
    )


def large_datagrams(_):
    def fragment(n):
        place = n % 4 * 185 | (0x2000 if n % 4 < 3 else 0)
        body = udp(DEVICE, NEIGHBOUR, (5000, 5004), 5912)[20:] if n % 4 == 0 else bytes(8)
        return ip(DEVICE, NEIGHBOUR, 17, body, 1472, place, n // 4)

    return [(n / 400, fragment(n)) for n in range(4000)]


TWINS = {
    "a cloud's heartbeat": named_heartbeat(443),
    "a named cloud on a strange port": named_heartbeat(9999),
    "a heartbeat with no DNS in view": lambda chance: calls(paced(chance, 2000, 15)),
    "a heartbeat to a name that was cached": cached_name,
    "a heartbeat under encrypted DNS": encrypted_dns,
    "a hard-coded time server": hard_coded(123),
    "a hard-coded resolver": hard_coded(53),
    "a VPN's keep-alive": hard_coded(51820),
    "a push server": lasting(5228),
    "an MQTT broker by address": lasting(8883),
    "a hub that polls a plug": lambda chance: (
        routine(6 * HOUR) + calls(paced(chance, 900, 20), NEIGHBOUR, 9999)
    ),
    "a cloud's outage": cloud_outages_between_long_sessions,
    "file sharing": file_sharing_with_long_sessions,
    "a browser's random probes": lambda chance: lookups(
        [letters(chance, chance.randint(7, 15)) for _ in range(90)], rcode=3
    ),
    "search-list suffixes": lambda chance: lookups(
        [
            f"{letters(chance, 10)}.{suffix}"
            for _ in range(40)
            for suffix in ("lan", "corp.example.com")
        ],
        rcode=3,
    ),
    "a poller of a missing page": lambda _: joined(
        request(n * 5, f"/a?{n}", NEIGHBOUR, status=404, server=NEIGHBOUR) for n in range(150)
    ),
    "DNSCrypt on port 53": lambda _: [
        (n, udp(DEVICE, PEER, (own_port(n), 53), 256)) for n in range(300)
    ],
    "an ad blocker": ad_blocker,
    "a resolver for a whole home": resolver_for_a_home,
    "reverse look-ups": lambda chance: lookups(
        [f"{outside(chance)}.in-addr.arpa" for _ in range(2500)], 0.5, qtype=12
    ),
    "a CDN's names": lambda chance: lookups(
        [f"r{n}---sn-{letters(chance, 8)}.video.example.com" for n in range(400)], 5
    ),
    "a block list's look-ups": lambda chance: lookups(
        [f"{outside(chance)}.list.example.org" for _ in range(900)], qtype=16
    ),
    "file reputation": lambda chance: lookups(
        [f"{letters(chance, 40, HEX)}.files.example.org" for _ in range(900)], qtype=16, rcode=3
    ),
    "tokens in names": lambda chance: lookups(
        [f"{letters(chance, 60, HEX)}.eu.devices.example.com" for _ in range(100)], 30
    ),
    "pings": lambda _: home.pings([PING] * 300),
    "large pings": lambda _: home.pings([bytes(1400)] * 300),
    "a search for the path's MTU": lambda _: home.pings(
        [bytes(size) for size in range(1000, 1472, 8)]
    ),
    "pings that are answered in part": lambda _: home.pings(
        [bytes(1000)] * 100, lambda data: data[:68]
    ),
    "other JSON-RPC": lambda _: dialogue(
        0,
        b'>{"id": 1, "method": "login", "params": {"user": "a", "pass": "b"}}\n',
        b'<{"id": 1}\n',
        port=9090,
    ),
    "a blockchain node": lambda _: dialogue(
        0, b'>{"id": 1, "method": "eth_getBlockByNumber"}\n', b'<{"miner": "0x0"}\n', port=8545
    ),
    "a firmware update": lambda _: request(
        0, "/fw/app.bin", "ota.example.com", answer=b"\x7fELF" + bytes(60)
    ),
    "an image from a bare address": lambda _: request(0, "/1.2.bin", answer=b"hsqs" + bytes(60)),
    "a search for a command": lambda _: request(
        0, "/search?q=cd+/tmp;+wget+http://a.example/b;+chmod+777+b", "www.example.com"
    ),
    "curl as a client": lambda _: request(
        0, "/?a=1&curl=1", headers="User-Agent: curl/8.0; Wget/1.2\r\n"
    ),
    "an owner at a shell": lambda _: home.telnet_session(
        0, b"cd /tmp; ls", b"wget http://192.168.1.2/a.conf", b"/bin/busybox ps", server=NEIGHBOUR
    ),
    "a hub's discovery": link_sweeps(DEVICE, 20, 5),
    "a router's discovery": link_sweeps(ROUTER, 1, 1),
    "a status check": lambda _: joined(
        dialogue(n * 4, b"<SSH-2.0-a\r\n", b">SSH-2.0-check\r\n", server=NEIGHBOUR, port=22)
        for n in range(15)
    ),
    "a stale password": lambda _: joined(
        ftp_login(n * 20, "old", server=NEIGHBOUR) for n in range(60)
    ),
    "backups": ssh_backups,
    "digest authentication": digest_authentication,
    "a DHCP handover": lambda _: (
        arp(0, mac(30), DEVICE, ROUTER)
        + arp(99, mac(20), DEVICE, DEVICE)
        + arp(100, mac(20), DEVICE, ROUTER, mac(1), True)
        + talking(101, 20)
    ),
    "a failover pair": takeover(10),
    "a sleep proxy": takeover(2),
    "proxy ARP, or a repeater": proxy_arp,
    "a pair of DHCP servers": lambda _: (
        home.offer(0, ROUTER, ROUTER) + home.offer(0.1, NEIGHBOUR, ROUTER) + talking(1, 20)
    ),
    "a stream in fragments": large_datagrams,
}


@pytest.mark.parametrize("twin", TWINS)
def test_a_harmless_twin_is_not_blamed(twin, scan, chance):
    verdicts = scan(TWINS[twin](chance))
    assert verdicts[DEVICE].verdict == "clean", verdicts[DEVICE].evidence
    assert not [each for each in verdicts.values() if each.verdict.is_finding]


DOUBTFUL = {
    "a firewalled camera": lambda _: (
        routine(9 * HOUR) + [syn(n * 30, CLOUD, 8883, n) for n in range(1000)]
    ),
    "a firewalled camera that calls by address": lambda _: (
        routine(9 * HOUR) + [syn(n * 9, PEER, 7000, n) for n in range(3500)]
    ),
    "a peer-to-peer node": lambda chance: joined(
        talk(scenes.WEB if n % 5 == 0 else ">S", n / 3, DEVICE, outside(chance), 14001, own_port(n))
        for n in range(3000)
    ),
    "a mesh VPN": lambda _: joined(
        exchange(n, DEVICE, f"10.{n}.1.2", 41641, 1, False) for n in range(150)
    ),
}


@pytest.mark.parametrize("twin", DOUBTFUL)
def test_failure_alone_is_at_most_suspicious_and_names_an_innocent_cause(twin, scan, chance):
    device = scan(DOUBTFUL[twin](chance))[DEVICE]
    assert device.verdict == "suspicious"
    assert all("; it may be " in item.summary for item in device.evidence)
