"""Sessions, which Flight's Handshake and Deephaven's clients start. They belong to one event loop."""

import secrets
from collections import Counter, OrderedDict
from dataclasses import dataclass, field

from bridge.errors import TooManyRequests
from bridge.server.flight.tickets import Ticket

MAX_SESSIONS = 10_000
_MAX_EXPORT_BYTES, _MAX_BYTES_OF_ALL = 1 << 20, 64 << 20
_OVERHEAD = 200


@dataclass(eq=False)
class Session:
    bearer: str
    account: str
    authorization: str | None = field(repr=False)
    """What the session began with. The guard is given it again at every call."""
    exports: dict[bytes, Ticket] = field(default_factory=dict)
    """The tables that the client has opened, by the tickets that it chose for them."""
    size: int = 0


def _size(name: bytes, ticket: Ticket) -> int:
    return len(name) + len(ticket.stream) + len(ticket.query) + _OVERHEAD


class Sessions:
    """When there are too many, the caller that has most loses its least recently used one."""

    def __init__(self) -> None:
        self._by_bearer: OrderedDict[str, Session] = OrderedDict()
        self._counts: Counter[str] = Counter()
        self._sizes: Counter[str] = Counter()

    def find(self, authorization: str | None) -> Session | None:
        if (session := self._by_bearer.get(authorization or "")) is not None:
            self._by_bearer.move_to_end(session.bearer)
        return session

    def start(self, account: str, authorization: str | None) -> Session:
        if len(self._by_bearer) >= MAX_SESSIONS:
            self._evict_from_largest(self._counts)
        session = Session(f"Bearer {secrets.token_urlsafe(24)}", account, authorization)
        self._by_bearer[session.bearer] = session
        self._counts[account] += 1
        return session

    def end(self, session: Session) -> None:
        if self._by_bearer.pop(session.bearer, None):
            self._counts -= Counter({session.account: 1})
            self._sizes -= Counter({session.account: session.size})

    def export(self, session: Session, name: bytes, ticket: Ticket) -> None:
        self.release(session, name)
        if session.size + _size(name, ticket) > _MAX_EXPORT_BYTES:
            raise TooManyRequests(f"this session has {len(session.exports):,} tables open; close some")
        session.exports[name] = ticket
        self._grow(session, _size(name, ticket))
        while self._sizes.total() > _MAX_BYTES_OF_ALL:
            self._evict_from_largest(self._sizes)

    def release(self, session: Session, name: bytes) -> None:
        if (ticket := session.exports.pop(name, None)) is not None:
            self._grow(session, -_size(name, ticket))

    def _grow(self, session: Session, size: int) -> None:
        session.size += size
        if session.bearer in self._by_bearer:
            self._sizes[session.account] += size

    def _evict_from_largest(self, by_account: Counter[str]) -> None:
        ((account, _),) = by_account.most_common(1)
        self.end(next(one for one in self._by_bearer.values() if one.account == account))
