"""Messages that did not become events, with all that a dead letter keeps of them."""

from bridge.errors import Refusal
from bridge.files import BadRow, row_as_json
from bridge.formats import Decoded
from bridge.kafka.reader import Received


def origin_of(received: Received, at: int) -> str:
    return f"topic {received.topic.name}, partition {received.partitions[at]}, offset {received.offsets[at]}"


def bad_rows_of(received: Received, decoded: Decoded) -> list[BadRow]:
    return [
        BadRow(
            Refusal(at, None, reason),
            received.messages.values[at] or received.messages.keys[at] or b"",
            row_as_json([decoded.refused_rows.get(at)], 0),
            origin_of(received, at),
        )
        for at, reason in sorted(decoded.faults.items())
    ]
