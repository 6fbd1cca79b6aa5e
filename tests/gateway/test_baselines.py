import random

import pytest

import thingwatch
from tests.gateway import home
from tests.gateway.home import CAMERA, CLOUD, DAY, HOUR, MINUTE, PLUG, STRANGER, calls, routine
from tests.traffic.packets import talk, udp
from thingwatch.store import views
from thingwatch.store.database import Database

LATER = 2 * DAY + 2 * HOUR
BEACON = calls(range(LATER, 3 * DAY, HOUR), peer=STRANGER, name="cnc.bad.example")


def labels(seen):
    return [incident.label for incident in seen.incidents if incident.role == "source"]


def test_learning_is_visible_and_the_model_works_meanwhile(watched):
    seen = watched(
        routine(0, DAY) + routine(0, DAY, PLUG) + home.port_scan(DAY, 300, 100, PLUG, CLOUD)
    )
    assert seen.devices[CAMERA].baseline == "learning"
    assert seen.devices[CAMERA].learned == pytest.approx(0.5, abs=0.02)
    assert "still learning" in seen.summary.notes[-1]
    assert (seen.devices[PLUG].verdict, seen.devices[PLUG].baseline) == ("malicious", "paused")


def test_a_routine_is_learned_and_stays_clean(watched):
    seen = watched(routine(0, 4 * DAY))
    assert not seen.alerts
    assert seen.devices[CAMERA].baseline == "ready"
    assert seen.usual[CAMERA].peers == ["203.0.113.0/24", "maker.example"]
    assert seen.usual[CAMERA].uses == ["tcp/443", "udp/53"]


def test_time_switched_off_is_not_learning(watched):
    seen = watched(routine(0, HOUR) + routine(9 * DAY, 9 * DAY + HOUR))
    assert seen.devices[CAMERA].baseline == "learning"


def test_a_device_that_sleeps_most_of_the_day_is_learned_in_two_days(watched):
    assert watched(calls(range(0, 3 * DAY, 20 * HOUR))).devices[CAMERA].baseline == "ready"


def test_one_lasting_connection_is_enough_to_be_learned_by(watched):
    keepalive = talk(">S <SA >A " + ">A:2 <A:2 " * 800, client=CAMERA, port=8883, gap=120)
    assert watched(keepalive).devices[CAMERA].baseline == "ready"


@pytest.mark.parametrize(
    ("period", "jitter"), [(MINUTE, 0), (7 * MINUTE, 0.1), (HOUR, 0.2), (4 * HOUR, 0.1)]
)
def test_a_beacon_to_a_new_peer_is_found(watched, period, jitter):
    chance = random.Random(1)
    times = [
        LATER + period * (n + chance.uniform(0, jitter)) for n in range(max(12, 4 * HOUR // period))
    ]
    seen = watched(routine(0, 5 * DAY) + calls(times, peer=STRANGER, name="cnc.bad.example"))
    assert labels(seen) == ["beacon"]
    assert seen.verdicts[CAMERA].verdict == "suspicious"
    assert f"cnc.bad.example ({STRANGER}:443)" in seen.alerts[0].evidence[0].summary


def test_baselines_can_be_turned_off(watched):
    seen = watched(routine(0, 3 * DAY) + BEACON, baselines=False)
    assert not seen.alerts
    assert seen.devices[CAMERA].baseline == "off"


HOURLY = range(LATER, 3 * DAY, HOUR)
HARMLESS = {
    "the cloud moves under its name": calls(HOURLY, peer=STRANGER, name="eu2.maker.example"),
    "the cloud moves next door": calls(HOURLY, peer="203.0.113.99"),
    "the cloud opens another port": calls(HOURLY, port=8883),
    "an update from a new host": calls(
        range(LATER, LATER + 20 * MINUTE, 20), peer=STRANGER, port=80
    ),
    "someone looks now and then": calls([LATER + 600 * n * n for n in range(10)], peer=STRANGER),
}


@pytest.mark.parametrize("change", HARMLESS)
def test_harmless_changes_raise_nothing(watched, change):
    assert not watched(routine(0, 3 * DAY) + HARMLESS[change]).alerts


def test_a_heartbeat_that_moves_without_dns_raises_nothing(watched):
    before = calls(range(0, LATER, 20 * MINUTE))
    assert not watched(before + calls(range(LATER, 3 * DAY, 20 * MINUTE), peer=STRANGER)).alerts


def test_a_new_time_server_raises_nothing(watched):
    def asks(server, times):
        there, back = udp(CAMERA, server, (123, 123), 48), udp(server, CAMERA, (123, 123), 48)
        return [each for time in times for each in ((time, there), (time + 0.1, back))]

    assert not watched(asks(CLOUD, range(0, LATER, HOUR)) + asks(STRANGER, HOURLY)).alerts


def test_new_services_used_and_served_are_found(watched):
    times = [LATER + HOUR * n for n in range(3)]
    seen = watched(
        routine(0, 3 * DAY)
        + calls(times, peer=PLUG, port=23)
        + calls(times, STRANGER, CAMERA, 4444)
    )
    (incident,) = seen.incidents
    assert incident.label == "new-service"
    assert sorted(each.summary.split(",")[0] for each in incident.evidence) == [
        "answered on tcp/4444",
        "used tcp/23",
    ]


@pytest.mark.parametrize("gap", [0.01, 1])
def test_a_large_upload_is_found_unless_it_is_usual(watched, gap):
    def upload(time, device):
        return talk(">S <SA >A " + ">A:60000 <A " * 1500 + ">FA <FA >A", time, device, gap=gap)

    usual = routine(0, 3 * DAY, PLUG) + upload(DAY, PLUG) + upload(LATER + 2800, PLUG)
    seen = watched(routine(0, 3 * DAY) + upload(LATER + 2800, CAMERA) + usual)
    assert [(each.subject, each.label) for each in seen.incidents] == [(CAMERA, "volume")]


def test_a_long_standing_habit_stops_raising_suspicion(watched):
    def mornings(days):
        scans = [packet for day in days for packet in home.port_scan(day * DAY + HOUR, 40)]
        return routine(days[0] * DAY, days[-1] * DAY + 2 * HOUR) + scans

    assert watched(mornings(range(2))).verdicts[CAMERA].verdict == "suspicious"
    watched(mornings(range(2, 6)))
    settled = watched(mornings(range(6, 8)))
    assert (settled.alerts, settled.verdicts[CAMERA].verdict) == ([], "clean")
    assert (
        watched(home.port_scan(8 * DAY, 40, target=CLOUD)).verdicts[CAMERA].verdict == "suspicious"
    )
    assert watched(home.port_scan(9 * DAY, 300)).verdicts[CAMERA].verdict == "malicious"


def test_a_beacon_is_usual_after_a_week(watched):
    beacon = calls(range(LATER, 11 * DAY, HOUR), peer=STRANGER, name="new.cloud.example")
    seen = watched(routine(0, 11 * DAY) + beacon)
    assert [incident.open for incident in seen.incidents] == [False]
    assert seen.alerts[-1].event == "closed"
    assert len(seen.alerts) <= 5


def test_malicious_behaviour_and_what_comes_with_it_is_never_learned(watched):
    scans = [packet for day in range(10) for packet in home.port_scan(day * DAY + 9 * HOUR, 150)]
    helper = calls(range(9 * HOUR - 20 * MINUTE, 10 * DAY, HOUR), peer=STRANGER, port=6667)
    seen = watched(routine(0, 10 * DAY) + scans + helper)
    assert seen.devices[CAMERA].verdict == "malicious"
    assert seen.usual[CAMERA].peers == ["203.0.113.0/24", "maker.example"]
    assert seen.usual[CAMERA].uses == ["tcp/443", "udp/53"]


def test_a_peer_that_was_usual_before_it_was_attacked_stays_usual(watched):
    assert labels(watched(routine(0, 5 * DAY) + home.port_scan(LATER, target=CLOUD))) == ["scan"]


def test_a_laptop_has_too_many_peers_for_a_new_one_to_count(watched):
    browsing = [p for n in range(300) for p in calls([n * 300], peer=f"11.{n % 250}.{n // 250}.1")]
    seen = watched(routine(0, 3 * DAY) + browsing + BEACON)
    assert (seen.alerts, seen.devices[CAMERA].baseline) == ([], "varied")


def test_scan_and_watch_share_baselines(watched, state, tmp_path):
    first, rest = tmp_path / "first.pcap", tmp_path / "rest.pcap"
    first.write_bytes(home.capture(routine(0, LATER)))
    rest.write_bytes(home.capture(routine(LATER, 3 * DAY) + BEACON))
    assert {verdict.verdict for verdict in thingwatch.scan(rest)} == {"clean"}
    assert {verdict.verdict for verdict in thingwatch.scan(first, state=state)} == {"clean"}
    with Database(state, writer=True):
        beside_a_watch = thingwatch.scan(rest, state=state)
        assert [verdict.label for verdict in beside_a_watch] == ["beacon", None]
        assert "not added to" in beside_a_watch.summary.notes[0]
    assert next(thingwatch.scan(rest, state=state)).label == "beacon"
    seen = watched(calls([3 * DAY], peer=STRANGER, name="cnc.bad.example"))
    assert [(alert.incident, alert.event) for alert in seen.alerts] == [(1, "opened")]


def test_a_file_that_is_scanned_again_or_has_grown_is_counted_once(state, tmp_path, run):
    def scanned(packets, folder):
        path = tmp_path / "home.pcap"
        path.write_bytes(home.capture(packets))
        verdicts = list(thingwatch.scan(path, state=folder))
        with Database(folder) as database:
            incidents = [(each.label, each.open) for each in views.incident_views(database, 9)]
            return verdicts, incidents, views.hour_views(database, 999, None)

    traffic = routine(0, 3 * DAY) + BEACON + home.port_scan(HOUR, 40)
    once = scanned(traffic, state)
    assert once[1] == [("beacon", True), ("scan", False)]
    piped = run("scan", "-", "--state", state, stdin=home.capture(traffic))
    assert piped.returncode == 1, piped.stderr
    assert scanned(traffic, state) == once
    grown = traffic + routine(3 * DAY, 3 * DAY + 2 * HOUR)
    assert scanned(grown, state)[1:] == scanned(grown, tmp_path / "afresh")[1:]


def test_an_older_capture_does_not_lift_a_pause(watched):
    watched(routine(9 * DAY, 9 * DAY + HOUR) + home.port_scan(9 * DAY))
    assert watched(routine(0, HOUR) + home.port_scan(0)).devices[CAMERA].baseline == "paused"
