"""Publishing to an MQTT 5 broker with QoS 1. Importing this needs paho-mqtt."""

import time
from collections.abc import Sequence
from typing import Any

from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.reasoncodes import ReasonCode

from bridge.plugin import Reject, Retry
from kbridge_plugins.mqtt.session import MqttSession
from kbridge_plugins.mqtt.settings import MqttSettings

_TIMEOUT = 30
_MAX_IN_FLIGHT, _MAX_TOPIC, _MAX_PACKET, _OVERHEAD = 1000, 65_535, 268_435_455, 10
_BAD_TOPIC, _TOO_LARGE, _BAD_PAYLOAD = _FAULTS_OF_ROWS = 0x90, 0x95, 0x99

# Mosquitto answers so beyond its `message_size_limit`. The standard does not foresee that, and paho would raise.
ReasonCode.names[_TOO_LARGE]["Packet too large"].append(PacketTypes.PUBACK)


class MqttProducer(MqttSession):
    def __init__(self, client_id: str, settings: MqttSettings) -> None:
        super().__init__(client_id, settings)
        self._window, self._max_packet = _MAX_IN_FLIGHT, _MAX_PACKET
        self._in_flight: dict[int, int] = {}
        """Each message's position in its batch, by its id."""
        self._rejected: dict[str, list[int]] = {}
        """Positions by reason. A reason has none if the broker gave it as it disconnected."""
        self._largest_taken = 0
        self.has_rejected = False
        """If so, the broker may have hung up, and the connection is not to be used again."""
        self.client.max_inflight_messages = 0  # the broker's limit is known only after connecting
        self.client.on_connect = lambda client, _, flags, reason, limits: self._connected(reason, limits)
        self.client.on_publish = lambda client, _, mid, reason, more: self._answered(mid, reason)
        self.client.on_disconnect = lambda client, _, flags, reason, more: self._disconnected(reason)

    def publish(self, messages: Sequence[tuple[str, bytes, bool]]) -> None:
        """Each is topic, payload and retain flag. Returns once the broker has acknowledged them all."""
        sizes = [(len(topic.encode()), len(payload)) for topic, payload, _ in messages]
        limit = self._max_packet - _OVERHEAD
        if large := [at for at, size in enumerate(sizes) if size[0] > _MAX_TOPIC or sum(size) > limit]:
            raise Reject(f"the MQTT broker takes {limit:,} bytes a message and {_MAX_TOPIC:,} a topic", rows=large)
        self._rejected = {}
        try:
            for at, (topic, payload, retain) in enumerate(messages):
                # A broker may hang up on a message that is too large, and its reason is lost if more are being sent.
                window = 1 if len(payload) > self._largest_taken else self._window
                self._wait_until_fewer(window)
                self._in_flight[self.client.publish(topic, payload, qos=1, retain=retain).mid] = at
                if window == 1:
                    self._wait_until_fewer(1)
                    if not any(at in rows for rows in self._rejected.values()):
                        self._largest_taken = max(self._largest_taken, len(payload))
            self._wait_until_fewer(1)
        except Retry:
            if not self._rejected:
                raise
        for reason, rows in self._rejected.items():
            self.has_rejected = True
            raise Reject(f"the MQTT broker refused the message: {reason}", rows=rows)

    def _wait_until_fewer(self, count: int) -> None:
        deadline = time.monotonic() + _TIMEOUT
        while len(self._in_flight) >= count:
            self._poll(0.1)
            if time.monotonic() > deadline:
                raise self._failure(f"has not acknowledged messages within {_TIMEOUT} s")

    def _connected(self, reason: Any, limits: Any) -> None:
        self._check(reason, "refused the connection")
        self._window = min(getattr(limits, "ReceiveMaximum", _MAX_IN_FLIGHT), _MAX_IN_FLIGHT)
        self._max_packet = getattr(limits, "MaximumPacketSize", _MAX_PACKET)

    def _answered(self, message_id: int, reason: Any) -> None:
        at = self._in_flight.pop(message_id)
        if reason.value in _FAULTS_OF_ROWS:
            self._rejected.setdefault(str(reason), []).append(at)
        else:
            self._check(reason, "refused a message")

    def _disconnected(self, reason: Any) -> None:
        if reason.value in _FAULTS_OF_ROWS:
            self._rejected.setdefault(str(reason), [])
        self._check(reason, "is disconnected")
