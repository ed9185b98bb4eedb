"""One connection to an MQTT 5 broker, driven by its owner's thread. Importing this needs paho-mqtt."""

import time
from collections.abc import Iterable
from typing import Any

from paho.mqtt.client import Client, MQTTMessage, error_string
from paho.mqtt.enums import CallbackAPIVersion, MQTTErrorCode, MQTTProtocolVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.subscribeoptions import SubscribeOptions

from bridge.plugin import Retry
from kbridge_plugins.mqtt.settings import MqttSettings

_MAX_UNACKNOWLEDGED = 1000
_BATCH_BYTES = 4 << 20
_TIMEOUT = 10


class MqttSession:
    """It never reconnects: an acknowledgement is good only on the connection that brought the message."""

    def __init__(self, client_id: str, settings: MqttSettings) -> None:
        self.client = Client(
            CallbackAPIVersion.VERSION2, client_id, protocol=MQTTProtocolVersion.MQTTv5, manual_ack=True
        )
        uses_tls = settings.tls or settings.ca_file is not None
        self._host, self._port = settings.host, settings.port or (8883 if uses_tls else 1883)
        if settings.username is not None:
            password = settings.password.get_secret_value() if settings.password else None
            self.client.username_pw_set(settings.username, password)
        try:
            if uses_tls:
                self.client.tls_set(str(settings.ca_file) if settings.ca_file else None)
        except OSError as error:
            raise Retry(f"cannot take certificates from the `ca_file` {settings.ca_file}: {error}") from None
        self._messages: list[MQTTMessage] = []
        self._refusal: str | None = None
        self._subscribing: dict[int | None, str] = {}
        self.client.on_message = lambda client, _, message: self._messages.append(message)
        self.client.on_connect = lambda client, _, flags, reason, more: self._check(reason, "refused the connection")
        self.client.on_disconnect = lambda client, _, flags, reason, more: self._check(reason, "is disconnected")
        self.client.on_subscribe = lambda client, _, mid, reasons, more: self._check(
            reasons[0], f"refused the subscription to {self._subscribing.pop(mid, '')}"
        )

    def _check(self, reason: Any, what: str) -> None:
        if reason.is_failure:
            self._refusal = self._refusal or f"{what}: {reason}"

    def _failure(self, what: str) -> Retry:
        return Retry(f"the MQTT broker at {self._host}:{self._port} {what}")

    def connect(self, expiry_seconds: int) -> None:
        """With an expiry, the broker keeps the subscriptions and queues their messages that long while we are away."""
        properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
        properties.SessionExpiryInterval, properties.ReceiveMaximum = expiry_seconds, _MAX_UNACKNOWLEDGED
        try:
            self.client.connect(self._host, self._port, clean_start=not expiry_seconds, properties=properties)
        except OSError as error:
            raise self._failure(f"cannot be reached: {error}") from None
        deadline = time.monotonic() + _TIMEOUT
        while not self.client.is_connected():
            self._poll(0.1)
            if time.monotonic() > deadline:
                raise self._failure("does not answer")

    def subscribe(self, topic: str, *, retained_again: bool) -> None:
        """The broker sends its retained messages to a new subscription, and with `retained_again` to a known one."""
        handling = (
            SubscribeOptions.RETAIN_SEND_ON_SUBSCRIBE if retained_again else SubscribeOptions.RETAIN_SEND_IF_NEW_SUB
        )
        _, message_id = self.client.subscribe(topic, options=SubscribeOptions(qos=1, retainHandling=handling))
        self._subscribing[message_id] = topic

    def unsubscribe(self, topic: str) -> None:
        self.client.unsubscribe(topic)

    def receive(self, timeout: float) -> list[MQTTMessage]:
        """Waits for one message, and takes all that are ready by then."""
        count = size = 0
        self._poll(timeout if not self._messages else 0)
        while count < len(self._messages) < _MAX_UNACKNOWLEDGED and size < _BATCH_BYTES:
            count, size = len(self._messages), size + len(self._messages[-1].payload)
            self._poll(0)
        messages, self._messages = self._messages, []
        return messages

    def acknowledge(self, messages: Iterable[MQTTMessage]) -> None:
        for message in messages:
            self.client.ack(message.mid, message.qos)

    def _poll(self, timeout: float) -> None:
        outcome = self.client.loop(timeout)
        if self._refusal or outcome != MQTTErrorCode.MQTT_ERR_SUCCESS:
            raise self._failure(self._refusal or f"is disconnected: {error_string(outcome)}")

    def close(self) -> None:
        self.client.disconnect()
