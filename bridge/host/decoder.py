"""The way out of Kafka: messages become events, and those that cannot are set aside."""

import logging
from collections.abc import Callable
from dataclasses import replace

from bridge.host.ingest import Ingest
from bridge.kafka import DeadLetter, Received, Registry, StreamVersion
from bridge.streams import Events
from bridge.wording import counted

_log = logging.getLogger("bridge")


class Decoder:
    def __init__(
        self,
        registry: Registry,
        stream: StreamVersion,
        *,
        with_arrival: bool,
        ingest: Ingest | None = None,
        newest: Callable[[], StreamVersion] | None = None,
    ) -> None:
        """With `ingest`, a message that cannot be read becomes a dead letter. Without, it is only left out.

        Once `newest` gives another version than `stream`, no letters are made: that version must judge the messages.
        """
        self.unreadable = 0
        self._stream, self._codec = stream, registry.codec(stream)
        self._with_arrival, self._ingest, self._newest = with_arrival, ingest, newest

    def is_outdated(self) -> bool:
        """Decoding reads the registry as far as its messages need, so a version that wrote any is known after it."""
        return self._newest is not None and self._newest() != self._stream

    def events(self, received: Received) -> Events:
        decoded = self._codec.decode(received.messages)
        if decoded.faults and self._ingest is not None and not self.is_outdated():
            letters = [self._letter(received, at, reason) for at, reason in sorted(decoded.faults.items())]
            self._ingest.set_aside(letters)
            _log.warning(
                "set aside %s, first %s: %s", counted(len(letters), "message"), letters[0].origin, letters[0].reason
            )
        self.unreadable += len(decoded.faults)
        arrival = received.arrivals()[decoded.positions] if self._with_arrival else None
        return replace(decoded.events, sequence=received.sequences()[decoded.positions], arrival=arrival)

    def _letter(self, received: Received, at: int, reason: str) -> DeadLetter:
        origin = f"topic {received.topic.name}, partition {received.partitions[at]}, offset {received.offsets[at]}"
        original = received.messages.values[at]
        return DeadLetter(self._stream.definition.name, origin, reason, original or received.messages.keys[at] or b"")
