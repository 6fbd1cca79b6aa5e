import thingwatch
from tests.gateway import home
from tests.gateway.home import CAMERA, HOUR, MINUTE, PLUG, calls, mac_of, named, routine
from tests.traffic.packets import ethernet, pcap, udp
from thingwatch.traffic.devices import inventory
from thingwatch.traffic.devices.inventory import Inventory

MOVED, MAC = "192.168.1.99", "02:00:00:00:00:14"


def test_a_device_keeps_its_name_and_id_across_a_new_lease_and_a_restart(watched):
    before = watched(named(0, CAMERA, b"porch-cam") + routine(1, HOUR)).devices[CAMERA]
    after = watched(routine(2 * HOUR, 3 * HOUR, MOVED), {MOVED: mac_of(CAMERA)}).devices
    assert CAMERA not in after
    moved = after[MOVED]
    assert (moved.id, moved.name, moved.mac) == (before.id, "porch-cam", MAC)
    assert moved.addresses == [CAMERA, MOVED]


def test_an_incident_follows_its_device_to_a_new_address(watched):
    packets = routine(0, HOUR) + home.port_scan(HOUR) + routine(2 * HOUR, 3 * HOUR, MOVED)
    seen = watched(packets + home.port_scan(3 * HOUR, source=MOVED), {MOVED: mac_of(CAMERA)})
    (incident,) = [each for each in seen.incidents if each.role == "source"]
    assert (incident.subject, incident.mac) == (MOVED, MAC)


def test_an_address_that_goes_to_another_device_takes_no_incident_along(watched):
    first = watched(routine(0, HOUR) + home.port_scan(HOUR)).devices[CAMERA]
    later = watched(routine(2 * HOUR, 3 * HOUR), {CAMERA: mac_of(MOVED)})
    assert first.verdict == "malicious"
    assert (later.devices[CAMERA].verdict, later.devices[CAMERA].mac) == (
        "clean",
        "02:00:00:00:00:63",
    )


def test_hosts_behind_the_gateway_do_not_take_its_mac(watched):
    inner = ("10.0.5.2", "10.0.5.3")
    packets = routine(0, HOUR) + [
        p for at in inner for p in calls(range(9, HOUR, MINUTE), at, CAMERA)
    ]
    devices = watched(packets).devices
    assert [devices[at].mac for at in inner] == [None, None]
    assert len({devices[at].id for at in (*inner, CAMERA)}) == 3


def test_hosts_behind_an_inner_router_stay_apart(watched):
    inner = ("10.0.5.2", "10.0.5.3")
    packets = [p for at in inner for p in calls(range(0, 3 * HOUR, MINUTE), at, PLUG)]
    devices = watched(packets, dict.fromkeys(inner, mac_of(MOVED))).devices
    assert [(devices[at].addresses, devices[at].mac) for at in inner] == [
        ([at], None) for at in inner
    ]


def test_forged_addresses_do_not_split_or_move_a_device():
    known = Inventory([], 0)
    real = known.identify(CAMERA, 0x14, 0, 10**9, True)
    assert {known.identify(f"10.0.0.{n}", 0x14, 5, 10**9 + 1, False).id for n in range(50)} == {
        real.id
    }
    assert (real.address, real.own_mac) == (CAMERA, "00:00:00:00:00:14")


def test_made_up_devices_do_not_push_out_a_learned_one(monkeypatch):
    monkeypatch.setattr(inventory, "MAX_DEVICES", 10)
    known = Inventory([], 0)
    real = known.identify(CAMERA, 0x14, 0, 1, True)
    real.baseline.ready_at = 1
    for n in range(100):
        known.identify(f"10.0.0.{n}", 0x100 + n, 2, 3, True)
    assert len(known.devices) == 10
    assert known.holder(CAMERA) is real


def test_dhcp_names_outrank_mdns_names(watched):
    def announce(device):
        message = home.mdns_announcement("Hall", device)
        return [(5, home.datagram(device, "224.0.0.251", (5353, 5353), message))]

    devices = watched(named(0, CAMERA, b"porch") + announce(CAMERA) + announce(PLUG)).devices
    assert (devices[CAMERA].name, devices[PLUG].name) == ("porch", "Hall")


def test_a_scan_and_a_watch_know_a_rarely_used_ipv6_address(watched, tmp_path):
    local = "fe80::14"
    hello = ethernet(udp(local, "ff02::fb", (5353, 5353)), source=mac_of(CAMERA))
    frames = [(0, hello), *((time, ethernet(packet)) for time, packet in routine(HOUR, 2 * HOUR))]
    frames.append((3 * HOUR, ethernet(udp("fe80::15", "ff02::fb", (9, 9)), source=mac_of(CAMERA))))
    (path := tmp_path / "late.pcap").write_bytes(pcap(frames))
    for results in (thingwatch.scan(path), thingwatch.watch(path)):
        assert [v.addresses for v in results if v.subject == CAMERA] == [(CAMERA, local)]


def test_the_router_keeps_its_mac_beside_a_private_host_that_it_forwards(tmp_path):
    packets = routine(0, HOUR) + calls(range(9, HOUR, MINUTE), "10.0.5.2", CAMERA)
    (path := tmp_path / "routed.pcap").write_bytes(home.capture(packets))
    macs = {verdict.subject: verdict.mac for verdict in thingwatch.scan(path)}
    assert (macs[home.ROUTER], macs["10.0.5.2"]) == ("02:00:00:00:00:01", None)
