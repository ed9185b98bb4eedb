"""Publishing to an MQTT 5 broker with QoS 1. Importing this needs paho-mqtt."""

import time
from collections.abc import Sequence
from typing import Any

from bridge.plugin import Reject
from kbridge_plugins.mqtt.session import MqttSession
from kbridge_plugins.mqtt.settings import MqttSettings

_TIMEOUT = 30
_MAX_IN_FLIGHT, _MAX_TOPIC, _MAX_PACKET, _OVERHEAD = 1000, 65_535, 268_435_455, 10
_BAD_TOPIC, _BAD_PAYLOAD = 0x90, 0x99


class MqttProducer(MqttSession):
    def __init__(self, client_id: str, settings: MqttSettings) -> None:
        super().__init__(client_id, settings)
        self._window, self._max_packet = _MAX_IN_FLIGHT, _MAX_PACKET
        self._in_flight, self._rejection = 0, ""
        self.client.max_inflight_messages = 0  # the broker's limit is known only after connecting
        self.client.on_connect = lambda client, _, flags, reason, limits: self._connected(reason, limits)
        self.client.on_publish = lambda client, _, mid, reason, more: self._answered(reason)

    def publish(self, messages: Sequence[tuple[str, bytes, bool]]) -> None:
        """Each is topic, payload and retain flag. Returns once the broker has acknowledged them all."""
        sizes = [(len(topic.encode()), len(payload)) for topic, payload, _ in messages]
        limit = self._max_packet - _OVERHEAD
        if large := [at for at, size in enumerate(sizes) if size[0] > _MAX_TOPIC or sum(size) > limit]:
            raise Reject(f"the MQTT broker takes {limit:,} bytes a message and {_MAX_TOPIC:,} a topic", rows=large)
        self._rejection = ""
        for topic, payload, retain in messages:
            self._wait_until_fewer(self._window)
            self._in_flight += 1
            self.client.publish(topic, payload, qos=1, retain=retain)
        self._wait_until_fewer(1)
        if self._rejection:
            raise Reject(f"the MQTT broker refused the message: {self._rejection}")

    def _wait_until_fewer(self, count: int) -> None:
        deadline = time.monotonic() + _TIMEOUT
        while self._in_flight >= count:
            self._poll(0.1)
            if time.monotonic() > deadline:
                raise self._failure(f"has not acknowledged messages within {_TIMEOUT} s")

    def _connected(self, reason: Any, limits: Any) -> None:
        self._check(reason, "refused the connection")
        self._window = min(getattr(limits, "ReceiveMaximum", _MAX_IN_FLIGHT), _MAX_IN_FLIGHT)
        self._max_packet = getattr(limits, "MaximumPacketSize", _MAX_PACKET)

    def _answered(self, reason: Any) -> None:
        self._in_flight -= 1
        if reason.value in (_BAD_TOPIC, _BAD_PAYLOAD):
            self._rejection = str(reason)
        else:
            self._check(reason, "refused a message")
