"""The hot routes' own functions, called without the router, which would cost more than their work."""

from collections.abc import Awaitable, Mapping
from inspect import signature
from typing import Any
from urllib.parse import parse_qsl

from fastapi import Request, Response
from pydantic import ConfigDict, TypeAdapter, ValidationError
from starlette.types import Receive, Scope

from bridge.host import Bridge
from bridge.server.http import KNOWN_PARAMETERS


class ShortWay:
    """For an `async` route that takes `request`, `bridge`, and parameters of the path and the query.

    pydantic checks the parameters against the same annotations as the router would. A request that fails that check
    gives None, and goes to the router, so that its error is worded as any other.
    """

    def __init__(self, route: Any, bridge: Bridge) -> None:
        self._call = TypeAdapter(route, config=ConfigDict(arbitrary_types_allowed=True)).validate_python
        self._lists = {name for name, one in signature(route).parameters.items() if "list[" in str(one.annotation)}
        self._bridge = bridge

    def __call__(self, scope: Scope, receive: Receive, of_path: Mapping[str, Any]) -> Awaitable[Response] | None:
        request = Request(scope, receive)
        given: dict[str, Any] = {}
        for name, value in parse_qsl(scope["query_string"].decode("latin-1"), keep_blank_values=True):
            if name in self._lists:
                given.setdefault(name, []).append(value)
            else:
                given[name] = value
        fixed = {**of_path, "request": request, "bridge": self._bridge}
        try:
            answer: Awaitable[Response] | None = self._call(given | fixed) if fixed.keys().isdisjoint(given) else None
        except ValidationError:
            return None
        if answer is not None:
            scope[KNOWN_PARAMETERS] = True
        return answer
