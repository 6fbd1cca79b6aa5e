"""Alerts as JSON, published to an MQTT broker with QoS 1."""

import time
from collections.abc import Callable
from urllib.parse import unquote

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion, MQTTErrorCode

from thingwatch.core.errors import UsageError
from thingwatch.gateway.alerts.receiver import TIMEOUT, split_url
from thingwatch.gateway.alerts.words import plain_alert
from thingwatch.outputs.json_lines import json_line
from thingwatch.traffic.incidents import Alert

PORTS = {"mqtt": 1883, "mqtts": 8883}
TOPIC = "thingwatch/alerts"


class Mqtt:
    """Alerts are few, so each gets a connection of its own and none has to be kept alive."""

    name = "mqtt"

    def __init__(self, url: str) -> None:
        self._url = split_url(url, self.name, tuple(PORTS), "mqtt://user:password@host/topic")
        self._topic = unquote(self._url.path).strip("/") or TOPIC
        if "@" in self._url.path + self._url.query + self._url.fragment:
            # Or else the user's name is taken for the host, and the password for the topic.
            raise UsageError("in the mqtt address, write / ? # in a password as %2F %3F %23")
        if "#" in url or {"+", "#"} & set(self._topic):
            raise UsageError("an MQTT topic to publish on cannot hold + or #")

    def send(self, alert: Alert) -> None:
        url, client = self._url, Client(CallbackAPIVersion.VERSION2)
        if url.username:
            client.username_pw_set(unquote(url.username), url.password and unquote(url.password))
        if url.scheme == "mqtts":
            client.tls_set()
        client.connect(url.hostname or "", url.port or PORTS[url.scheme])
        try:
            _wait(client, client.is_connected, "the broker refused the connection or the login")
            sent = client.publish(self._topic, json_line(plain_alert(alert)).rstrip(), qos=1)
            _wait(client, lambda: not sent.rc and sent.is_published(), "the broker did not confirm")
        finally:
            client.disconnect()


def _wait(client: Client, is_done: Callable[[], bool], failure: str) -> None:
    deadline = time.monotonic() + TIMEOUT
    while not is_done():
        if client.loop() != MQTTErrorCode.MQTT_ERR_SUCCESS or time.monotonic() > deadline:
            raise OSError(failure)
