import json
import queue
import re
import socket
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from tests.gateway.home import CAMERA, CLOUD, capture, named, port_scan, routine
from tests.gateway.tools import THINGWATCH, free_port, program, until
from thingwatch.gateway.alerts import delivery as workers
from thingwatch.gateway.alerts.community_id import community_id
from thingwatch.gateway.alerts.eve import eve_event
from thingwatch.gateway.alerts.mqtt import Mqtt
from thingwatch.gateway.alerts.webhook import Webhook
from thingwatch.store.database import Database
from thingwatch.store.outbox import OutboxCursor, post
from thingwatch.traffic.analyzers.baselines.departures import BEACON, NEW_SERVICE, VOLUME
from thingwatch.traffic.analyzers.baselines.observation import Example, Role
from thingwatch.traffic.analyzers.windows.signals import Behaviour

SCAN = named(0, CAMERA, "<!here> é\n<1>forged".encode()) + port_scan(1, 200, 1000, target=CLOUD)


@pytest.fixture
def hook():
    """A webhook that answers with the statuses in `answers`, and then with 204."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.posts.append((self.path, self.headers["Authorization"], body))
            self.send_response(server.answers.pop(0) if server.answers else 204)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.posts, server.answers = [], []
        server.url = f"http://127.0.0.1:{server.server_port}/hook?key=1"
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("flow", "expected"),
    [  # from the baseline of the Community ID specification
        (("128.232.110.120", 34855, "66.35.250.204", 80, 6), "1:LQU9qZlK+B5F3KDmev6m5PMibrg="),
        (("66.35.250.204", 80, "128.232.110.120", 34855, 6), "1:LQU9qZlK+B5F3KDmev6m5PMibrg="),
        (("192.168.1.52", 54585, "8.8.8.8", 53, 17), "1:d/FP5EW3wiY1vCndhwleRRKHowQ="),
        (("192.168.0.89", 8, "192.168.0.1", 0, 1), "1:X0snYXpgwiv9TZtqg64sgzUn6Dk="),
        (
            ("fe80::200:86ff:fe05:80da", 135, "fe80::260:97ff:fe07:69ea", 0, 1),
            "1:dGHyGvjMfljg6Bppwm3bg0LO8TY=",
        ),
    ],
)
def test_community_ids(flow, expected):
    assert community_id(Example(*flow)) == expected


def test_eve_alerts_name_a_flow_that_was_seen_and_start_on_a_line_of_their_own(watched, tmp_path):
    path = tmp_path / "eve.json"
    path.write_text('{"timestamp":"cut short by a crash')
    watched(SCAN, eve=path)
    event = json.loads(path.read_text().splitlines()[-1])
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT[\d:]{8}\.\d{6}\+0000", event["timestamp"])
    assert (event["event_type"], event["proto"], event["alert"]["severity"]) == ("alert", "TCP", 1)
    assert event["community_id"] == community_id(
        Example(CAMERA, 50000, CLOUD, event["dest_port"], 6)
    )
    assert 1 <= event["dest_port"] <= 200
    assert event["thingwatch"]["subject"] == event["src_ip"] == CAMERA


def test_every_label_has_an_eve_signature_of_its_own(watched):
    labels = {behaviour.label for behaviour in Behaviour} | {BEACON, NEW_SERVICE, VOLUME}
    alert = watched(SCAN).alerts[0]
    events = [
        eve_event(replace(alert, label=label, role=role)) for label in labels for role in Role
    ]
    assert len({event["alert"]["signature_id"] for event in events}) == len(events)


@pytest.mark.parametrize("kind", ["udp", "tcp", "local"])
def test_syslog_gets_one_line_an_alert(watched, tmp_path, kind, monkeypatch):
    family = socket.AF_UNIX if kind == "local" else socket.AF_INET
    with socket.socket(
        family, socket.SOCK_STREAM if kind == "tcp" else socket.SOCK_DGRAM
    ) as server:
        server.settimeout(30)
        server.bind(str(tmp_path / "log") if kind == "local" else ("127.0.0.1", 0))
        place = server.getsockname()
        if kind == "tcp":
            server.listen()
        watched(SCAN, syslog=place if kind == "local" else f"{kind}://127.0.0.1:{place[1]}")
        with server.accept()[0] if kind == "tcp" else server as connection:
            message = connection.recv(4096).decode("ascii")
    header = "thingwatch:" if kind == "local" else r"1 \S+\+00:00 \S+ thingwatch - scan -"
    assert re.fullmatch(rf"<2[68]>{header} \w+: scan by {CAMERA} [^\n]+\n?", message)
    assert r"\xe9\n<1>forged" in message


def test_a_webhook_is_tried_until_it_takes_the_alert(hook, start):
    hook.answers += [500, 302]
    running = start(*THINGWATCH, "watch", "-", "--webhook", hook.url.replace("//", "//me:pw@"))
    running.feed(capture(SCAN))
    running.said("webhook takes alerts again")
    path, login, body = hook.posts[2]
    assert hook.posts[0] == hook.posts[1] == hook.posts[2]
    assert (path, login, body["event"]) == ("/hook?key=1", "Basic bWU6cHc=", "opened")
    assert "(!here)" in body["text"]


@pytest.mark.parametrize("refusals", [1, 2])
def test_a_refused_alert_is_passed_over_only_if_a_later_one_is_taken(
    watched, hook, tmp_path, caplog, refusals
):
    alert = watched(SCAN).alerts[0]
    hook.answers += [400] * refusals
    with Database(tmp_path / "outbox", writer=True) as database:
        cursor = OutboxCursor(database, "webhook")
        post(database, [replace(alert, incident=number) for number in (7, 8)])
        worker = workers.DeliveryWorker(database, Webhook(hook.url))
        until(lambda: not cursor.waiting())
        assert workers.dismiss([worker]) == []
    assert [body["incident"] for _, _, body in hook.posts] == [7, 8] * refusals
    assert ("incident 7, which is passed over" in caplog.text) == (refusals == 1)


def test_a_hung_receiver_stalls_nothing_and_gets_its_alerts_after_a_restart(
    watched, hook, monkeypatch
):
    monkeypatch.setattr(workers, "LAST_CHANCE", 0.3)
    with socket.create_server(("127.0.0.1", 0)) as hung:
        first = watched(SCAN, webhook=f"http://127.0.0.1:{hung.getsockname()[1]}/")
    assert first.alerts
    assert "webhook has not taken every alert" in first.summary.notes[-1]
    monkeypatch.setattr(workers, "LAST_CHANCE", 30)
    watched(routine(100, 101), webhook=hook.url, webhook_token="abc")
    assert [(login, body["revision"]) for _, login, body in hook.posts] == [
        ("Bearer abc", alert.revision) for alert in first.alerts
    ]


def broker(start, folder, anonymous):
    port = free_port()
    (folder / "broker.conf").write_text(f"listener {port} 127.0.0.1\nallow_anonymous {anonymous}\n")
    start(program("mosquitto"), "-c", folder / "broker.conf").said("running")
    return port


def test_mosquitto_passes_alerts_on(watched, start, tmp_path):
    port, messages, granted = broker(start, tmp_path, "true"), queue.Queue(), []
    client = Client(CallbackAPIVersion.VERSION2)
    client.on_message = lambda _client, _data, message: messages.put(message)
    client.on_subscribe = lambda *_: granted.append(True)
    client.connect("127.0.0.1", port)
    client.subscribe("home/#", qos=1)
    client.loop_start()
    until(lambda: granted)
    watched(SCAN, mqtt=f"mqtt://127.0.0.1:{port}/home/alerts")
    message = messages.get(timeout=30)
    client.disconnect()
    assert (message.topic, message.qos) == ("home/alerts", 1)
    assert json.loads(message.payload)["subject"] == CAMERA


def test_a_refused_mqtt_login_is_no_delivery(watched, start, tmp_path):
    port = broker(start, tmp_path, "false")
    with pytest.raises(OSError, match="refused"):
        Mqtt(f"mqtt://127.0.0.1:{port}").send(watched(SCAN).alerts[0])


def test_a_courier_outlives_any_error_of_its_receiver(watched):
    class Fickle:
        name, tries = "fickle", 0

        def send(self, _):
            self.tries += 1
            if self.tries == 1:
                raise ValueError("not an OSError")

    with Database(None) as database:
        worker = workers.DeliveryWorker(database, receiver := Fickle())
        post(database, watched(SCAN).alerts[:1])
        worker.news.set()
        until(lambda: receiver.tries == 2, 20)
        assert workers.dismiss([worker]) == []
