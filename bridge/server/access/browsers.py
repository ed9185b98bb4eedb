"""Keeping web pages from driving the bridge, and letting those that may send credentials on a WebSocket."""

import base64
from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import lru_cache
from ipaddress import ip_address

from starlette.types import Message, Scope, Send

from bridge.config import Http
from bridge.errors import Forbidden

_PROTOCOL, _CARRIER = "kbridge", "kbridge.authorization."


def check_host(headers: Mapping[str, str], settings: Http, on_loopback: bool) -> None:
    """A page can point its own name at this machine, and is then of the same origin. An address is safe."""
    if not (on_loopback or settings.hosts):
        return
    host = headers.get("host", "localhost").lower()
    (_check_name if len(host) < 300 else _check_name.__wrapped__)(host, *settings.hosts)


@lru_cache(maxsize=256)
def _check_name(host: str, *allowed: str) -> None:
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0].removesuffix(".")
    if any(fnmatchcase(name, known) for known in ("localhost", "*.localhost", *allowed)):
        return
    try:
        ip_address(name)
    except ValueError:
        raise Forbidden(f"this bridge does not answer to {name[:100]!r}; list the name in `http.hosts`") from None


def check_origin(headers: Mapping[str, str], settings: Http) -> None:
    if (origin := headers.get("origin")) is None:
        # Images and scripts are fetched without an Origin. A link may be followed.
        if headers.get("sec-fetch-site") in ("cross-site", "same-site") and headers.get("sec-fetch-dest") != "document":
            raise Forbidden("pages of other sites may not embed this bridge's answers")
    elif origin not in settings.origins and origin.partition("://")[2] != headers.get("host", "?").lower():
        raise Forbidden(f"pages from {origin[:100]!r} may not use this bridge; list the site in `http.origins`")


def authorization_of(scope: Scope, headers: Mapping[str, str]) -> str | None:
    """A browser can set no header on a WebSocket, so there it may come as a subprotocol, in URL-safe base64."""
    for offered in scope.get("subprotocols", ()):
        if offered.startswith(_CARRIER):
            try:
                return base64.urlsafe_b64decode(offered.removeprefix(_CARRIER) + "==").decode("ascii")
            except ValueError:
                return None
    return headers.get("authorization")


def agreeing_on_protocol(scope: Scope, send: Send) -> Send:
    """A browser that has offered subprotocols drops the connection unless one is chosen."""

    async def agree(message: Message) -> None:
        if message["type"] == "websocket.accept" and not message.get("subprotocol"):
            message = {**message, "subprotocol": _PROTOCOL}
        await send(message)

    return agree if _PROTOCOL in scope.get("subprotocols", ()) else send
