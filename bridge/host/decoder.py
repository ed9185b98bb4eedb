"""The way out of Kafka: messages become events, and those that cannot are set aside."""

import logging
from collections.abc import Callable
from dataclasses import replace

from bridge.formats import MessageFormat
from bridge.host.ingest import Ingest, dead_letter_of
from bridge.kafka import Received, Registry, StreamVersion, bad_rows_of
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
        self._stream = stream
        self._format: MessageFormat = registry.codec(stream)
        self._with_arrival, self._ingest, self._newest = with_arrival, ingest, newest

    def is_outdated(self) -> bool:
        """Whether the stream has a newer version. Ask after `events`, which learns of any that wrote its messages."""
        return self._newest is not None and self._newest() != self._stream

    def events(self, received: Received) -> Events:
        decoded = self._format.decode(received.messages)
        if decoded.faults and self._ingest is not None and not self.is_outdated():
            letters = [dead_letter_of(self._stream, "", bad) for bad in bad_rows_of(received, decoded)]
            self._ingest.set_aside(letters)
            _log.warning(
                "set aside %s, first %s: %s", counted(len(letters), "message"), letters[0].origin, letters[0].reason
            )
        self.unreadable += len(decoded.faults)
        arrival = received.arrivals()[decoded.positions] if self._with_arrival else None
        return replace(decoded.events, sequence=received.sequences()[decoded.positions], arrival=arrival)
