import time

import pytest

from tests.gateway.home import (
    CAMERA,
    DAY,
    HOUR,
    ZEEK_HEADER,
    port_scan,
    routine,
    zeek_scan,
)
from tests.traffic.packets import START
from thingwatch.gateway.watch import watch
from thingwatch.store import views
from thingwatch.store.database import Database

YEAR, UNSET = 365 * DAY, 60 - START  # as offsets from the start of the tests' traffic
YEAR_2100 = 4_102_444_800


@pytest.fixture
def at(watched, monkeypatch):
    """Watch packets on a machine whose clock agrees with the last of them."""

    def run(packets):
        monkeypatch.setattr(time, "time", lambda: START + max(when for when, _ in packets))
        return watched(packets)

    return run


def attack(start):
    return routine(start, start + HOUR) + port_scan(
        start + HOUR, target=f"198.51.100.{start % 251}"
    )


def test_boots_in_1970_do_not_end_learning(at):
    for boot in range(4):
        seen = at(routine(UNSET, UNSET + HOUR) + routine(boot * 3 * HOUR, (boot * 3 + 1) * HOUR))
    assert seen.devices[CAMERA].baseline == "learning"
    assert seen.devices[CAMERA].first_seen.year > 1970


def test_an_attack_before_the_clock_is_set_belongs_to_its_incident(at):
    at(attack(0))
    at(attack(UNSET))
    (incident,) = at(attack(4 * HOUR)).incidents
    assert (incident.open, incident.first_seen.timestamp() // DAY) == (True, (START + HOUR) // DAY)


def test_a_start_with_the_clock_a_year_ahead_loses_nothing(at, state):
    before = at(routine(0, HOUR, "192.168.1.99") + attack(0))
    ahead = at(attack(YEAR))
    assert ahead.devices.keys() == before.devices.keys()
    assert [(each.id, each.open) for each in ahead.incidents] == [(1, True)]
    after = at(routine(3 * HOUR, 3 * DAY))
    assert [(each.id, each.open) for each in after.incidents] == [(1, False)]
    assert after.devices[CAMERA].last_seen.timestamp() < START + 3 * DAY
    with Database(state) as database:
        assert views.hour_views(database, 24, None)[-1].start.timestamp() < START + 3 * DAY


@pytest.mark.parametrize("place", [0, 120, 240])
def test_one_line_stamped_2100_closes_nothing(state, tmp_path, place):
    lines = (zeek_scan(0) + zeek_scan(1)).splitlines(keepends=True)
    lines.insert(place, f"{YEAR_2100}\t10.1.0.1\t5\t203.0.113.9\t80\ttcp\t1\tSF\tShAD\t3\t3\n")
    (log := tmp_path / "conn.log").write_text(ZEEK_HEADER + "".join(lines))
    list(watch(log, state=state))
    with Database(state) as database:
        assert [each.open for each in views.incident_views(database, 9)] == [True, True]
        assert (
            max(each.last_seen.timestamp() for each in views.device_views(database)) < START + DAY
        )
        assert sum(each.flows for each in views.hour_views(database, 24, None)) == 241


def test_a_relapse_after_a_long_time_off_is_told_once(at):
    at(routine(0, HOUR) + port_scan(HOUR, 900))
    relapse = at(routine(40 * DAY, 40 * DAY + HOUR) + port_scan(40 * DAY + HOUR))
    (told,) = [each for each in relapse.alerts if (each.subject, each.event) == (CAMERA, "opened")]
    assert told.evidence[0].start.timestamp() > START + 40 * DAY
