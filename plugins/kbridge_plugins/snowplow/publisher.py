import base64
import re
import uuid
from collections.abc import Iterator
from typing import Any
from urllib.parse import parse_qsl

from bridge.plugin import Batch, HttpRequest, PluginConfig, Publisher
from bridge.streams import StreamDefinition, parse_definition
from kbridge_plugins.shared import BatchBuilder, from_json, to_json
from kbridge_plugins.snowplow.events import FIELDS, row_of

_PAYLOAD = re.compile(r"iglu:com\.snowplowanalytics\.snowplow/payload_data/jsonschema/1-0-\d+")
_COOKIE = re.compile(r"(?:^|;) *sp=([0-9a-fA-F-]{36}) *(?:;|$)")
_PIXEL = base64.b64decode("R0lGODlhAQABAPAAAP///wAAACH5BAEAAAAALAAAAAABAAEAAAICRAEAOw==")
_PIXEL_HEADERS = {"Content-Type": "image/gif", "Cache-Control": "no-cache, no-store, must-revalidate"}
_PREFLIGHT = {"Access-Control-Allow-Headers": "Content-Type, SP-Anonymous", "Access-Control-Max-Age": "3600"}
_NOBODY = str(uuid.UUID(int=0))
_YEAR = 365 * 86400


class Snowplow(Publisher):
    """Takes events from Snowplow trackers, as their collector does, and answers once Kafka has them."""

    class Config(PluginConfig):
        paths: list[str] = ["/com.snowplowanalytics.snowplow/tp2", "/i", "/ice.png"]
        """Where trackers send. Each path takes POST, GET and CORS preflights, from any origin."""
        cookie: bool = True
        """Whether to keep a browser's `network_userid` in the cookie `sp`."""

    config: Config
    default_stream = "snowplow.events"
    paths_are_open = True

    @classmethod
    def paths(cls, config: Config) -> list[str]:
        return config.paths

    def define(self, name: str) -> StreamDefinition:
        return parse_definition({"name": name, "time": "derived_tstamp", "fields": FIELDS})

    def read(self, after: Any) -> Iterator[Batch]:
        while self.wait(0):
            builder, answers = BatchBuilder(), []
            for request in self.requests(timeout=0.25):
                if request.method == "OPTIONS":
                    request.answer(200, headers=_cors(request) | _PREFLIGHT)
                elif request.method in ("GET", "HEAD", "POST"):
                    answers.append((request, self._add_events(request, builder)))
                else:
                    request.answer(405, headers={"Allow": "GET, HEAD, POST, OPTIONS"})
            yield builder.batch()
            # Always 200: on a 400 a tracker would drop the good events of its batch too.
            for request, headers in answers:
                if request.method == "POST":
                    request.answer(200, b"ok", headers | {"Content-Type": "text/plain"})
                else:
                    request.answer(200, _PIXEL, headers | _PIXEL_HEADERS)

    def _add_events(self, request: HttpRequest, builder: BatchBuilder) -> dict[str, str]:
        """Adds the request's events, and returns the headers of its answer."""
        origin = f"{request.method} {request.path} at {request.received.isoformat()}"
        try:
            query = dict(parse_qsl(request.query.decode(), errors="strict"))
            items = _items(request.body) if request.method == "POST" else [{}]
        except ValueError as error:
            builder.refuse(error, origin, request.body or request.query)
            return _cors(request)
        is_anonymous = "sp-anonymous" in request.headers
        visitor = _NOBODY if is_anonymous else _visitor(request, query)
        known = {
            "network_userid": visitor,
            "user_ipaddress": "unknown" if is_anonymous else request.client,
            "useragent": request.headers.get("user-agent"),
            "page_url": request.headers.get("referer"),
        }
        hidden = {"network_userid": _NOBODY, "user_ipaddress": "unknown"} if is_anonymous else {}
        for at, item in enumerate(items):
            source = f"{origin}, item {at}", to_json(item) if request.method == "POST" else request.query
            try:
                if not isinstance(item, dict):
                    raise ValueError("the item is not an object of parameters")
                builder.add(row_of(item | query, known, request.received) | hidden, *source)
            except ValueError as error:
                builder.refuse(error, *source)
        return _cors(request) | (_cookie(request, visitor, is_anonymous) if self.config.cookie else {})


def _items(body: bytes) -> list[Any]:
    payload = from_json(body)
    is_payload = isinstance(payload, dict) and _PAYLOAD.fullmatch(str(payload.get("schema")))
    if not is_payload or not isinstance(items := payload.get("data"), list) or not items:
        raise ValueError("the body is not a payload_data 1-0-* document with a list of events in `data`")
    return items


def _visitor(request: HttpRequest, query: dict[str, str]) -> str:
    cookie = _COOKIE.search(request.headers.get("cookie", ""))
    try:
        return str(uuid.UUID(query.get("nuid") or (cookie[1] if cookie else "")))
    except ValueError:
        return str(uuid.uuid4())


def _cors(request: HttpRequest) -> dict[str, str]:
    """Trackers send credentials, with which a browser refuses `*`."""
    origin = request.headers.get("origin", "*")
    return {"Access-Control-Allow-Origin": origin, "Access-Control-Allow-Credentials": "true", "Vary": "Origin"}


def _cookie(request: HttpRequest, visitor: str, is_anonymous: bool) -> dict[str, str]:
    if is_anonymous and not _COOKIE.search(request.headers.get("cookie", "")):
        return {}
    value = "sp=; Max-Age=0" if is_anonymous else f"sp={visitor}; Max-Age={_YEAR}"
    return {"Set-Cookie": f"{value}; Path=/; Secure; HttpOnly; SameSite=None"}
