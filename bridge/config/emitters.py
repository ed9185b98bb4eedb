"""The settings that every emitter has, and that the host acts on."""

from datetime import UTC, timedelta
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ByteSize, Field

from bridge.documents import Duration, StrictModel
from bridge.streams import Refused, instant_nanos, shown

StartPoint = Literal["start", "end"] | int
"""Where to read a topic from. A number is a time of arrival, in milliseconds since 1970."""


def parse_start_point(given: Any) -> StartPoint:
    """Raises ValueError."""
    if given in ("start", "earliest"):
        return "start"
    if given in ("end", "latest"):
        return "end"
    try:
        nanos = instant_nanos(given, UTC)
    except Refused as refused:
        raise ValueError(refused.reason) from None
    if nanos is None:
        raise ValueError(f"{shown(given)} is not `earliest`, `latest` or a time such as 2024-01-31T13:05:00Z")
    return max(0, nanos // 10**6)


def _listed(value: Any) -> Any:
    values = value if isinstance(value, list) or value is None else [value]
    return values and [str(one) if type(one) is int else one for one in values]


_Texts = Annotated[list[str] | None, BeforeValidator(_listed, json_schema_input_type=str | list[str] | None)]


class Batching(StrictModel):
    """How events are gathered."""

    rows: Annotated[int, Field(ge=1, le=1_000_000)] = 10_000
    """A batch is sent once it has this many rows, or reaches one of the next two."""
    bytes: Annotated[ByteSize, Field(ge=1)] = ByteSize(8 << 20)
    """As Kafka holds the rows, before compression."""
    wait: Duration = timedelta(milliseconds=50)
    """How long its first row may wait for others."""


class EmitterSettings(StrictModel):
    """What any emitter can be told."""

    keys: _Texts = None
    """Globs of the keys to send. One that starts with `!` excludes. All by default."""
    columns: _Texts = None
    """The fields to send, beside key and time. All by default."""
    start: Annotated[StartPoint, BeforeValidator(parse_start_point, json_schema_input_type=str)] = Field(
        "earliest", validate_default=True
    )
    """Where an emitter without a position begins: `earliest`, `latest`, or a time of arrival in Kafka."""
    on_gap: Literal["stop", "continue"] = "stop"
    """What to do on finding that Kafka has deleted events before they were delivered."""
    batch: Batching = Batching()
