"""A connection to an MQTT broker, on which each message is confirmed or fails."""

import time
from collections.abc import Callable
from typing import Any, Self
from urllib.parse import unquote

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion, MQTTErrorCode, MQTTProtocolVersion
from paho.mqtt.reasoncodes import ReasonCode

from thingwatch.core.errors import UsageError
from thingwatch.gateway.alerts.receiver import TIMEOUT, RefusedError, split_url

PORTS = {"mqtt": 1883, "mqtts": 8883}
TOPIC = "thingwatch/alerts"
UNSUPPORTED_VERSION, PACKET_TOO_LARGE, PAYLOAD_INVALID = 0x84, 0x95, 0x99


class _NoMqtt5Error(OSError):
    """The broker may know only the older protocol."""


class Broker:
    def __init__(self, url: str) -> None:
        self._url = split_url(url, "mqtt", tuple(PORTS), "mqtt://user:password@host/topic")
        self.topic = unquote(self._url.path).strip("/") or TOPIC
        if "@" in self._url.path + self._url.query + self._url.fragment:
            # Or else the user's name is taken for the host, and the password for the topic.
            raise UsageError("in the mqtt address, write / ? # in a password as %2F %3F %23")
        if "#" in url or {"+", "#"} & set(self.topic):
            raise UsageError("an MQTT topic to publish on cannot hold + or #")

    def connect(self, will: tuple[str, str] | None = None) -> "Connection":
        """Only in MQTT 5 does a broker say that it denied a message, so that is tried first."""
        try:
            return self._connect(MQTTProtocolVersion.MQTTv5, will)
        except _NoMqtt5Error:
            return self._connect(MQTTProtocolVersion.MQTTv311, will)

    def _connect(self, version: MQTTProtocolVersion, will: tuple[str, str] | None) -> "Connection":
        url = self._url
        client = Client(CallbackAPIVersion.VERSION2, protocol=version, reconnect_on_failure=False)
        if url.username:
            client.username_pw_set(unquote(url.username), url.password and unquote(url.password))
        if url.scheme == "mqtts":
            client.tls_set()
        if will:
            client.will_set(*will, qos=1, retain=True)
        return Connection(client, url.hostname or "", url.port or PORTS[url.scheme])


class Connection:
    def __init__(self, client: Client, host: str, port: int) -> None:
        self.client = client
        self._reason: ReasonCode | None = None  # in the broker's latest answer
        client.on_connect = client.on_publish = self._note
        client.connect(host, port)
        reason = self._answer()
        if reason is None or reason.is_failure:
            client.disconnect()
            is_old = reason is None or reason.value == UNSUPPORTED_VERSION
            cause = str(reason or "no answer").lower()
            raise (_NoMqtt5Error if is_old else OSError)(
                f"the broker refused the connection: {cause}"
            )

    def publish(self, topic: str, payload: str | bytes, retain: bool = False) -> None:
        self._reason = None
        self.client.publish(topic, payload, qos=1, retain=retain)
        if (reason := self._answer()) is None:
            raise OSError("the broker did not confirm")
        if reason.is_failure:
            failure = (
                RefusedError if reason.value in (PACKET_TOO_LARGE, PAYLOAD_INVALID) else OSError
            )
            raise failure(f"the broker refused the message: {str(reason).lower()}")

    def stay(self, seconds: float, until: Callable[[], object]) -> bool:
        """Keep the connection alive, and say whether it still is."""
        deadline = time.monotonic() + seconds
        while not until() and time.monotonic() < deadline:
            if self.client.loop(0.2) != MQTTErrorCode.MQTT_ERR_SUCCESS:
                return False
        return True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.client.disconnect()

    def _answer(self) -> ReasonCode | None:
        self.stay(TIMEOUT, lambda: self._reason is not None)
        return self._reason

    def _note(self, client: Client, data: Any, about: Any, reason: ReasonCode, more: Any) -> None:
        self._reason = reason
