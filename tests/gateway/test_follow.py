import json
import queue
import random
import signal
import threading
import time

import pytest

from tests.gateway.home import ZEEK_HEADER, capture, port_scan, zeek_scan
from tests.gateway.tools import THINGWATCH, until
from thingwatch.core.errors import InputError, UsageError
from thingwatch.core.summary import Summary
from thingwatch.gateway.watch import watch
from thingwatch.store import views
from thingwatch.store.database import Database
from thingwatch.traffic.readers.live.follow import follow


class Follower:
    def __init__(self, path, bookmark=None):
        self.summary, self.flows, self.bookmark = Summary(), 0, bookmark
        self._stop, self._pieces = threading.Event(), queue.Queue()
        pieces = follow(path, bookmark, self.summary, self._stop)
        self._thread = threading.Thread(
            target=lambda: [self._pieces.put(p) for p in pieces], daemon=True
        )
        self._thread.start()

    def reach(self, flows):
        while self.flows < flows:
            piece = self._pieces.get(timeout=90)
            self.flows += len(piece.flows)
            self.bookmark = piece.bookmark
        assert self.flows == flows
        return self

    def stop(self):
        self._stop.set()
        self._thread.join()
        assert self.summary.read - self.summary.skipped.total() == self.flows
        return self.bookmark


@pytest.fixture
def log(tmp_path):
    path = tmp_path / "conn.log"
    path.write_text(ZEEK_HEADER + zeek_scan(0, 10))
    return path


def append(path, text):
    with path.open("a") as file:
        file.write(text)


def test_a_half_written_line_waits_for_its_end(log):
    line = zeek_scan(1, 1)
    append(log, line[:30])
    follower = Follower(log).reach(10)
    append(log, line[30:])
    follower.reach(11).stop()
    assert not follower.summary.skipped


def test_rotation_by_renaming_loses_no_late_line(log):
    follower = Follower(log).reach(10)
    old = log.rename(log.with_name("conn.1.log"))
    log.touch()
    time.sleep(0.3)
    append(old, zeek_scan(1, 5))
    append(log, ZEEK_HEADER + zeek_scan(2, 7))
    follower.reach(22).stop()


def test_rotation_by_truncating_is_seen_even_if_the_file_regrows(log):
    follower = Follower(log).reach(10)
    log.write_text(ZEEK_HEADER + zeek_scan(1, 20))
    follower.reach(30).stop()


def test_it_resumes_in_a_file_that_was_renamed_meanwhile(log):
    bookmark = Follower(log).reach(10).stop()
    append(log, zeek_scan(1, 5))
    bookmark = Follower(log, bookmark).reach(5).stop()
    append(log, zeek_scan(2, 3))
    log.rename(log.with_name("conn.1.log"))
    log.write_text(ZEEK_HEADER + zeek_scan(3, 4))
    Follower(log, bookmark).reach(7).stop()


def test_a_gap_is_named(log, caplog):
    bookmark = Follower(log).reach(10).stop()
    log.write_text(ZEEK_HEADER + zeek_scan(1, 20))
    Follower(log, bookmark).reach(20).stop()
    assert "rotated away" in caplog.text


def test_an_endless_line_is_passed_over(log):
    append(log, "x" * 9_000_000 + "\n" + zeek_scan(1, 2))
    follower = Follower(log).reach(12)
    follower.stop()
    assert follower.summary.skipped.total() == 1


def test_an_eve_log_that_starts_without_flows(tmp_path, caplog):
    path = tmp_path / "eve.json"
    path.write_text('{"event_type":"stats"}\n')
    follower = Follower(path)
    until(lambda: "no flow so far" in caplog.text)
    times = dict.fromkeys(("start", "end"), "2026-01-01T00:00:00.000000+0000")
    counts = {"pkts_toserver": 1, "pkts_toclient": 0, "bytes_toserver": 60, "bytes_toclient": 0}
    ends = {"src_ip": "10.0.0.2", "dest_ip": "10.0.0.3", "src_port": 4, "dest_port": 5}
    append(
        path,
        json.dumps({"event_type": "flow", "proto": "UDP", **ends, "flow": times | counts}) + "\n",
    )
    follower.reach(1).stop()


def test_a_capture_cannot_be_followed_nor_the_log_written_to(log):
    with pytest.raises(UsageError, match="also an input"):
        watch(follow=log, eve=log)
    log.write_bytes(capture(port_scan(0)))
    with pytest.raises(InputError, match="can be piped"):
        list(watch(follow=log))


def test_after_kills_no_alert_is_lost_and_no_line_counted_twice(log, state, start):
    chance, printed, scans = random.Random(0), set(), 0
    log.write_text(ZEEK_HEADER)
    command = (*THINGWATCH, "watch", "--follow", log, "--state", state, "--format", "jsonl")
    for _ in range(3):
        running = start(*command)
        running.said("watching")
        for _ in range(chance.randrange(5, 25)):
            append(log, zeek_scan(scans := scans + 1))
            time.sleep(0.05)
        running.end(signal.SIGKILL)
        printed |= {alert["subject"] for alert in running.printed("incident")}
        with Database(state) as database:
            assert printed <= {each.subject for each in views.incident_views(database, 1000)}
    running = start(*command)
    running.said("watching")
    until(lambda: len(printed | {a["subject"] for a in running.printed("incident")}) == scans)
    running.end()
    with Database(state) as database:
        assert len(views.incident_views(database, 1000)) == scans
        assert sum(hour.flows for hour in views.hour_views(database, 100, None)) == scans * 120


def test_a_truncated_zeek_log_goes_on_without_its_header_even_after_a_restart(log):
    follower = Follower(log).reach(10)
    log.write_text(zeek_scan(1, 20))
    bookmark = follower.reach(30).stop()
    append(log, zeek_scan(2, 3))
    bookmark = Follower(log, bookmark).reach(3).stop()
    log.write_text(zeek_scan(3, 4))
    Follower(log, bookmark).reach(4).stop()
