"""What could not be stored or delivered, kept in Kafka with its reason."""

import hashlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime

from bridge.codec._messages import Messages
from bridge.kafka._cluster import Cluster
from bridge.kafka._log import COMPACTED
from bridge.kafka._reader import Reader
from bridge.kafka._records import DEAD_LETTER
from bridge.kafka._writer import Write

_MAX_TEXT = 1000
_ENVELOPE_BYTES = 10_000


@dataclass(frozen=True)
class DeadLetter:
    stream: str
    origin: str
    reason: str
    original: bytes
    time: datetime = field(default_factory=lambda: datetime.now(UTC))
    truncated: bool = False

    @property
    def id(self) -> str:
        """The same for the same thing from the same place, so setting it aside again adds nothing."""
        return hashlib.sha256(f"{self.stream}\0{self.origin}\0".encode() + self.original).hexdigest()[:24]


class DeadLetters:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._topic = cluster.ensure_topic(cluster.own_topic("dead-letters"), 1, COMPACTED)

    def as_write(self, letters: Sequence[DeadLetter]) -> Write:
        """Each is cut to fit a message, so that none can block the others."""
        room = max(0, self._cluster.max_message_bytes - _ENVELOPE_BYTES)
        fitted = [
            replace(
                letter,
                origin=_tidy(letter.origin),
                reason=_tidy(letter.reason),
                original=letter.original[:room],
                truncated=len(letter.original) > room,
            )
            for letter in letters
        ]
        messages = Messages([one.id.encode() for one in fitted], [DEAD_LETTER.write(asdict(one)) for one in fitted])
        return {self._topic.name: messages} if letters else {}

    def page(self, stream: str, start: int, limit: int) -> tuple[list[DeadLetter], int | None]:
        """Up to `limit` letters from offset `start`, oldest first, and the offset of the next page."""
        seen: set[bytes | None] = set()
        letters: list[DeadLetter] = []
        end = self._cluster.offsets(self._topic.name, 1, "end")
        with Reader(self._cluster, self._topic) as reader:
            for received in reader.read_until(end, 2 * self._cluster.timeout):
                for offset, key, value in zip(
                    received.offsets.tolist(), received.messages.keys, received.messages.values, strict=True
                ):
                    if key in seen or not (record := DEAD_LETTER.read(value)) or record["stream"] != stream:
                        continue
                    seen.add(key)
                    if offset >= start and len(letters) == limit:
                        return letters, offset
                    if offset >= start:
                        letters.append(DeadLetter(**record))
        return letters, None


def _tidy(text: str) -> str:
    return text[:_MAX_TEXT].encode(errors="replace").decode()
