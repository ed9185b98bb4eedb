"""What a subscriber asks for: the parameters of its request, and its commands."""

from collections.abc import Callable
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field

from bridge import streams
from bridge.cache import ALL
from bridge.documents import StrictModel
from bridge.errors import BadRequest
from bridge.host import MAX_KEY_LENGTH, Bridge
from bridge.server.sockets import Message, cannot_send
from bridge.streams import Contract, Key, StreamDefinition

Wanted = dict[Key, str | None]
"""The keys that a subscriber follows, each with its from-time."""
_MAX_KEYS = 100_000


class SubscriptionQuery(StrictModel):
    key: list[str] = []
    """May be repeated. Without any, all keys; a history needs keys."""
    from_time: str | None = Field(None, alias="from")
    """For a history: the earliest time wanted."""
    contract: Contract | None = None
    """By default the stream's own."""
    snapshot: bool = False
    """Under the stream contract: start with what `rows` would answer for the first keys."""
    overflow: Literal["block", "drop_oldest", "drop_newest"] | None = None
    """Under the stream contract. `block`, the default, lets a slow reader catch up from Kafka."""
    buffer: Annotated[int, Field(ge=1, le=100_000)] = 10_000
    """The most events that wait for this subscriber."""
    resume: str | None = None
    """The last `resume` that was received. Server-sent events take it from Last-Event-ID."""
    defer: bool = False
    """On a WebSocket: start only with the first command."""
    name: Annotated[str, Field(max_length=100)] = "subscriber"
    """Shown in the status."""
    int64: Literal["number", "string"] = "number"
    """`string` keeps the digits of a long exact in JavaScript."""
    write_token: str | None = None
    """From the answer to a write that the snapshot must hold."""
    partition: list[int] = []
    """Set by a replica that forwards a subscription to a striped stream."""

    def first_command(self) -> "Command":
        return Command.model_validate({"action": "set", "keys": self.key, "all": not self.key, "from": self.from_time})


class SubscriptionContext(NamedTuple):
    bridge: Bridge
    stream: str
    options: SubscriptionQuery
    peer: str
    is_closing: Callable[[], bool]
    try_send: Callable[[Message], bool] = cannot_send
    """Takes a message if that needs no waiting, and says whether it did."""


class Command(StrictModel):
    action: Literal["add", "set", "remove"]
    keys: list[Any] = []
    all: bool = False
    from_time: str | int | list[str | int | None] | None = Field(None, alias="from")

    def keys_wanted(self, definition: StreamDefinition, held: int) -> Wanted:
        """Its keys with their from-times, for a subscriber that has `held` keys."""
        keys = streams.parse_keys(definition, self.keys)
        if any(len(str(key)) > MAX_KEY_LENGTH for key in keys):
            raise BadRequest(f"a key to subscribe to may have {MAX_KEY_LENGTH:,} characters")
        times = self.from_time if isinstance(self.from_time, list) else [self.from_time] * len(keys)
        if len(times) != len(keys):
            raise BadRequest("`from` is one time, or one for each key")
        if self.all and self.from_time:
            raise BadRequest("a subscription with a from-time names its keys")
        wanted = {key: None if time is None else str(time) for key, time in zip(keys, times, strict=True)}
        if len(wanted) + held * (self.action == "add") > _MAX_KEYS:
            raise BadRequest(f"one subscriber may name {_MAX_KEYS:,} keys; subscribe to all instead")
        return wanted | ({ALL: None} if self.all else {})

    def applied(self, wanted: Wanted, keys: Wanted) -> Wanted:
        """What is wanted after this command, whose own keys are `keys`."""
        if self.action == "remove":
            return {key: start for key, start in wanted.items() if key not in keys}
        return wanted | keys if self.action == "add" else keys
