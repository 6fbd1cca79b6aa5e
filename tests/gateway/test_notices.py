import pytest

from tests.gateway.home import CAMERA, DAY, HOUR, PLUG, calls, routine
from thingwatch.core.errors import UsageError
from thingwatch.gateway.alerts.words import headline

BOTH = ["new-device", "silent-device"]
GUEST = "192.168.1.77"


def told(seen):
    return [(each.kind, each.label, each.subject) for each in seen.alerts]


def test_a_device_that_joins_is_told_once_and_only_if_asked(watched, tmp_path):
    assert not watched(routine(0, 2 * HOUR) + routine(0, HOUR, PLUG), notices=BOTH).alerts
    joined = routine(2 * HOUR, 5 * HOUR) + routine(3 * HOUR, 5 * HOUR, GUEST)
    seen = watched(joined, notices=BOTH, eve=tmp_path / "eve.json")
    assert told(seen) == [("notice", "new-device", GUEST)]
    assert headline(seen.alerts[0]).startswith(f"notice: new device {GUEST}: first seen")
    assert (seen.incidents, (tmp_path / "eve.json").read_text()) == ([], "")
    assert not watched(routine(5 * HOUR, 6 * HOUR, GUEST), notices=BOTH).alerts
    assert not watched(routine(6 * HOUR, 7 * HOUR, "192.168.1.78")).alerts


def test_only_an_always_on_device_is_missed_and_not_for_the_time_unwatched(watched):
    def everyone(start, end):
        sleeper = calls(range(start, end, 5 * HOUR), GUEST)
        return routine(start, end) + routine(start, end, PLUG) + sleeper

    assert not watched(everyone(0, 2 * DAY), notices=BOTH).alerts
    seen = watched(everyone(3 * DAY, 4 * DAY) + routine(4 * DAY, 5 * DAY, PLUG), notices=BOTH)
    assert told(seen) == [("notice", "silent-device", CAMERA)]


def test_a_misspelled_notice_is_named(watched):
    with pytest.raises(UsageError, match="'new' is no notice"):
        watched([], notices=["new"])
