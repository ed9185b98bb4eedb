"""Credentials and limits, the same for every protocol. Safe to use from any thread."""

import base64
import hmac
import secrets
import threading
import time
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache

from anyio import CapacityLimiter, to_thread

from bridge.config import TOKEN_USER, AccessSections, Grant, password_matches
from bridge.errors import TooManyRequests, Unauthenticated
from bridge.server.callers import EVERYTHING, Caller

_TOKEN_SCHEMES = ("bearer", "io.deephaven.authentication.psk.pskauthenticationhandler")
_MAX_ACCOUNTS = 50_000
_MAX_PASSWORDS_WAITING = 32
_MISSING = "this bridge needs credentials: give a token (`--token`, or `Authorization: Bearer`) or a user and password"
_WRONG = "the token, or the user and password, are not known to this bridge"
_GUESSING = "too many wrong passwords have come from this address; try again later"


class TokenBuckets:
    """A token bucket for each account: `count` at once, refilled over `seconds`. The longest idle are forgotten."""

    def __init__(self, count: int, seconds: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._count, self._rate, self._clock = count, count / seconds, clock
        self._left: OrderedDict[str, tuple[float, float]] = OrderedDict()
        self._lock = threading.Lock()

    def take(self, account: str, amount: int = 1) -> bool:
        """Whether there was any left. An amount of 0 only looks, and a negative one gives back."""
        with self._lock:
            now = self._clock()
            left, then = self._left.pop(account, (self._count, now))
            left = min(self._count, left + (now - then) * self._rate)
            self._left[account] = (left - amount if left >= amount else left, now)
            if len(self._left) > _MAX_ACCOUNTS:
                self._left.popitem(last=False)
            return left >= 1


class Guard:
    """One for all of a bridge's servers. Without `auth`, every caller may do everything, within the limits."""

    def __init__(self, settings: AccessSections) -> None:
        self.limits, self.is_open = settings.limits, settings.auth is None
        self.open_subscriptions = 0
        self._subscriptions: Counter[str] = Counter()
        self._requests = TokenBuckets(self.limits.requests_per_second, 1)
        self._wrong_passwords = TokenBuckets(self.limits.wrong_passwords_per_minute, 60)
        self._wrong_for_user = TokenBuckets(self.limits.wrong_passwords_per_minute, 60)
        self._lock, self._hashing = threading.Lock(), threading.Lock()
        self._waiting = threading.BoundedSemaphore(_MAX_PASSWORDS_WAITING)
        self._threads = CapacityLimiter(_MAX_PASSWORDS_WAITING + 1)
        # Secrets are looked up by a keyed digest, so the time that a look-up takes says nothing about them.
        self._key = secrets.token_bytes(32)
        self._tokens: dict[bytes, Caller] = {}
        self._users: dict[str, Caller] = {}
        self._hashes: dict[str, str] = {}
        self._proven: dict[str, bytes] = {}
        """By user, the digest of the password that was found right, so that it is hashed only once."""
        for place, token in enumerate(settings.auth.tokens if settings.auth else ()):
            digest, account = self._digest(token.token.get_secret_value()), f"auth.tokens.{place}"
            self._tokens[digest] = _granted(self._tokens.get(digest), token.name or account, account, token)
        for user in settings.auth.users if settings.auth else ():
            self._users[user.name] = _granted(self._users.get(user.name), user.name, f"user {user.name}", user)
            self._hashes[user.name] = user.password_hash.get_secret_value()

    def admit(self, authorization: str | None, address: str) -> Caller:
        """Who sent this Authorization header from this address (without port). Counts one request.

        Raises Unauthenticated or TooManyRequests. Blocks while a password is checked for the first time.
        """
        found = self._recognize(authorization, address)
        return self._counted(found if isinstance(found, Caller) else self._log_in(*found, address), authorization)

    async def admit_async(self, authorization: str | None, address: str) -> Caller:
        """`admit` for an event loop."""
        found = self._recognize(authorization, address)
        if not isinstance(found, Caller):
            found = await to_thread.run_sync(self._log_in, *found, address, limiter=self._threads)
        return self._counted(found, authorization)

    def count_request(self, account: str) -> None:
        if not self._requests.take(account):
            raise TooManyRequests(
                f"more than {self.limits.requests_per_second:,} requests a second; "
                "send fewer and larger ones, or raise `limits.requests_per_second`"
            )

    @contextmanager
    def subscription(self, caller: Caller) -> Iterator[None]:
        """Counts a subscription against the limits while it is open. Raises TooManyRequests."""
        account, limits = caller.account, self.limits
        with self._lock:
            for name, held, most in (
                ("subscriptions", self.open_subscriptions, limits.subscriptions),
                ("subscriptions_per_caller", self._subscriptions[account], limits.subscriptions_per_caller),
            ):
                if most is not None and held >= most:
                    raise TooManyRequests(f"{held:,} subscriptions are open; close one, or raise `limits.{name}`")
            self._subscriptions[account] += 1
            self.open_subscriptions += 1
        try:
            yield
        finally:
            with self._lock:
                self.open_subscriptions -= 1
                self._subscriptions[account] -= 1
                if not self._subscriptions[account]:
                    del self._subscriptions[account]

    def _recognize(self, authorization: str | None, address: str) -> Caller | tuple[str, str]:
        """The caller, or a user and password that are still to be checked."""
        if self.is_open:
            return _anyone_at(address)
        user, secret = _credentials(authorization or "")
        if user is not None:
            if self._is_proven(user, secret, address):
                return self._users[user]
        elif caller := self._tokens.get(self._digest(secret)):
            return caller
        self.count_request(address)
        if user is None:
            raise Unauthenticated(_WRONG if secret else _MISSING)
        return user, secret

    def _is_proven(self, user: str, password: str, address: str) -> bool:
        """Past the limit the right password is refused too, or its answer would tell it from the guesses."""
        if user not in self._proven:
            return False
        is_right = self._proven[user] == self._digest(password)
        if not self._wrong_for_user.take(f"{user}:{address}", 0 if is_right else 1):
            raise TooManyRequests(_GUESSING)
        return is_right

    def _log_in(self, user: str, password: str, address: str) -> Caller:
        """One hash at a time, so that guessing takes one core at most."""
        if not self._waiting.acquire(blocking=False):
            raise TooManyRequests("too many passwords are waiting to be checked; try again")
        try:
            with self._hashing:
                if self._proven.get(user) == self._digest(password):
                    return self._users[user]
                if not self._wrong_passwords.take(address):
                    raise TooManyRequests(_GUESSING)
                # An unknown name costs as much time as a known one.
                hashed = self._hashes.get(user) or next(iter(self._hashes.values()), None)
                if not (hashed and password_matches(password, hashed) and user in self._users):
                    raise Unauthenticated(_WRONG)
                self._wrong_passwords.take(address, -1)
                self._proven[user] = self._digest(password)
                return self._users[user]
        finally:
            self._waiting.release()

    def _counted(self, caller: Caller, authorization: str | None) -> Caller:
        self.count_request(caller.account)
        return caller if self.is_open else replace(caller, authorization=authorization)

    def _digest(self, secret: str) -> bytes:
        return hmac.digest(self._key, secret.encode(errors="replace"), "sha256")


@lru_cache(1024)
def _anyone_at(address: str) -> Caller:
    return Caller("anyone", EVERYTHING, address)


def _granted(known: Caller | None, name: str, account: str, grant: Grant) -> Caller:
    rights = Grant(allow=grant.allow, streams=grant.streams)
    return replace(known, grants=(*known.grants, rights)) if known else Caller(name, (rights,), account)


def _credentials(authorization: str) -> tuple[str | None, str]:
    """A user and password, or None and a token, which is empty if there is none."""
    scheme, _, rest = authorization.strip().partition(" ")
    if scheme.lower() != "basic":
        return None, rest.strip() if scheme.lower() in _TOKEN_SCHEMES else ""
    try:
        # Arrow's Flight clients leave out the padding.
        user, _, password = base64.b64decode(rest.strip() + "==").decode().partition(":")
    except ValueError:
        return None, ""
    return None if user in ("", TOKEN_USER) else user, password
