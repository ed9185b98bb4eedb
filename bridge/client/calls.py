"""Each call to a bridge as a generator of requests, so that both clients share all but their I/O."""

import base64
import ipaddress
import os
import ssl
import time
from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from typing import Any, TypeVar
from urllib.parse import quote, urlsplit
from uuid import UUID

import httpx2
import pyarrow as pa

from bridge import errors, streams
from bridge.backoff import Backoff
from bridge.client.results import Receipt, Result
from bridge.errors import BadRequest, BridgeError, DifferentDefinition, Refusal, RowsRefused, TooLarge, Unavailable
from bridge.streams import Events, Key, Rows, StreamDefinition
from bridge.wire import ARROW, DEFINITION_TAG, LOAD, NOT_STARTED, REFUSED, arrow_stream

DEFAULT_URL = "http://127.0.0.1:8080"
RETRY_DELAYS = 0.1, 2
_HUNG_UP = (httpx2.RemoteProtocolError, httpx2.ReadError)
_PAGE_ROWS = 50_000
_KEYS_PER_REQUEST = 100
_ERRORS = {
    f"urn:kbridge:{error.code}": error
    for error in vars(errors).values()
    if isinstance(error, type) and issubclass(error, BridgeError)
}
_BY_STATUS: dict[int, type[BridgeError]] = {
    401: errors.Unauthenticated,
    403: errors.Forbidden,
    413: TooLarge,
    **dict.fromkeys((429, 502, 503, 504), Unavailable),
}


@dataclass(frozen=True)
class ClientRequest:
    method: str
    path: str
    params: Mapping[str, Any] = field(default_factory=dict)
    content: bytes | None = None
    headers: Mapping[str, str] = field(default_factory=dict)


Outcome = TypeVar("Outcome")
Call = Generator[ClientRequest | float, Any, Outcome]
"""Yields a request and is sent its response or transport error, or yields the seconds to sleep."""


def error_of(problem: Mapping[str, Any]) -> BridgeError:
    kind = _ERRORS.get(problem.get("type", "")) or _BY_STATUS.get(problem["status"], BridgeError)
    if kind is RowsRefused:
        return RowsRefused(problem["detail"], [Refusal(**one) for one in problem["rejected"]])
    return kind(problem["detail"])


def definition_of(described: Mapping[str, Any]) -> StreamDefinition:
    return streams.parse_definition({name: value for name, value in described.items() if name != "source"})


def as_json(value: Any) -> Any:
    """A key or a time as JSON carries it."""
    if isinstance(value, list | tuple):
        return list(map(as_json, value))
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if hasattr(value, "isoformat"):
        return value.isoformat()
    if isinstance(value, Decimal | UUID):
        return str(value)
    return value.item() if hasattr(value, "item") else value


def as_text(value: Any) -> str | None:
    value = as_json(value)
    return value if value is None or isinstance(value, str) else streams.dump_json(value).decode()


def key_list(keys: Iterable[Key] | str) -> list[Key]:
    return [keys] if isinstance(keys, str | bytes | int | date) else list(keys)


def stream_path(stream: str) -> str:
    return f"/v1/streams/{quote(stream, safe=':')}"


class Calls:
    """Until a bridge has answered once, a failure to reach it is reported at once: it is likely a wrong address."""

    def __init__(
        self,
        url: str | None,
        token: str | None,
        patience: float,
        login: tuple[str, str] | None = None,
        ca: str | os.PathLike[str] | None = None,
    ) -> None:
        url = url or os.environ.get("KBRIDGE_URL") or DEFAULT_URL
        self.url = (url if "://" in url else f"http://{url}").rstrip("/")
        self.headers = _credentials(token, login)
        self.tls = _trusting(ca or os.environ.get("KBRIDGE_CA"))
        """For a private certificate authority. None to trust the usual ones."""
        self.patience = patience
        self.has_answered = False
        self.write_tokens: dict[str, str] = {}
        """By stream, so that queries see this client's writes on any replica."""
        self._tagged: dict[str, tuple[StreamDefinition, str | None]] = {}
        """What each stream was when this client last published to it."""
        try:
            parts = urlsplit(self.url)
            self.address = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
            if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
                raise ValueError
        except ValueError:
            raise BadRequest(f"the bridge's URL must look like {DEFAULT_URL}") from None
        self.uses_proxy = not _is_loopback(parts.hostname)

    def unreachable(self, error: Exception) -> Unavailable:
        cause = str(error) or type(error).__name__
        if "CERTIFICATE_VERIFY_FAILED" in cause:
            hint = "If a private authority signed it, set KBRIDGE_CA to that authority's PEM file"
            return Unavailable(f"the certificate of {self.address} is not trusted ({cause}). {hint}")
        if isinstance(error, _HUNG_UP) and not self.has_answered and self.url.startswith("http:"):
            return Unavailable(f"{self.address} hung up ({cause}). If that bridge has `tls`, its URL starts with https")
        return Unavailable(
            f"cannot reach a bridge at {self.address} ({cause}). Start one with `kbridge serve`, or give its URL"
        )

    def send(self, request: ClientRequest, repeatable: bool = True) -> Call[httpx2.Response]:
        """Tries again, for `patience` seconds, whatever cannot do harm by arriving twice."""
        deadline, backoff = time.monotonic() + self.patience, Backoff(*RETRY_DELAYS)
        while True:
            answer = yield request
            if isinstance(answer, httpx2.Response):
                self.has_answered = True
                if answer.is_success:
                    return answer
                error = self._refusal(answer)
                may_repeat = isinstance(error, Unavailable) and (repeatable or NOT_STARTED in answer.headers)
            else:
                error = self.unreachable(answer)
                may_repeat = self.has_answered and (repeatable or isinstance(answer, httpx2.ConnectError))
            if not may_repeat or time.monotonic() + (delay := backoff.next_delay()) > deadline:
                raise error
            yield delay

    def _refusal(self, response: httpx2.Response) -> BridgeError:
        if response.headers.get("content-type", "").startswith("application/problem+json"):
            return error_of(response.json())
        detail = f"{self.address} answered {response.status_code} {response.reason_phrase}, and not as a bridge does"
        if response.status_code == 413:
            detail = f"a proxy before {self.address} refuses a request of this size; raise its limit, or send less"
        return error_of({"status": response.status_code, "detail": detail})

    def json(self, request: ClientRequest, repeatable: bool = True) -> Call[Any]:
        return self._parsed((yield from self.send(request, repeatable)))

    def _parsed(self, response: httpx2.Response) -> Any:
        try:
            return streams.parse_json(response.content, exact=False)
        except ValueError:
            raise self._refusal(response) from None

    def get(self, path: str, **params: Any) -> Call[Any]:
        return self.json(ClientRequest("GET", path, params))

    def define(self, source: Any, **options: Any) -> Call[StreamDefinition]:
        given = [source] if isinstance(source, StreamDefinition) else streams.read_definitions(source, **options)
        if len(given) > 1 or (given == [source] and any(options.values())):
            raise BadRequest("define takes one definition, and changes no StreamDefinition; see `read_definitions`")
        request = ClientRequest("POST", "/v1/streams", content=streams.dump_json(streams.native_form(given[0])))
        return definition_of((yield from self.json(request)))

    def streams(self) -> Call[list[StreamDefinition]]:
        return list(map(definition_of, (yield from self.get("/v1/streams"))))

    def stream(self, stream: str) -> Call[StreamDefinition]:
        return definition_of((yield from self.get(stream_path(stream))))

    def last_sequence(self, stream: str, publisher: str) -> Call[int | None]:
        answer = yield from self.get(f"{stream_path(stream)}/publishers/{quote(publisher, safe='')}")
        sequence: int | None = answer["last_sequence"]
        return sequence

    def publish(self, stream: str, rows: Rows | Mapping[str, Any], publisher: str | None) -> Call[Receipt]:
        """Python values are checked here, where they are still exact, and travel as Arrow."""
        given: Any = [rows] if isinstance(streams.as_mapping(rows), Mapping) else rows
        if not isinstance(given, pa.RecordBatch | pa.Table):  # it may have to be read twice
            given = pa.table(given) if hasattr(given, "__arrow_c_stream__") else list(given)
        definition, tag = self._tagged.get(stream, (None, None))
        # A named publisher's request may be repeated, and must then go to the same version.
        if definition and tag and publisher is None:
            checked = None
            with suppress(RowsRefused):  # a newer definition may take what this one does not
                checked = streams.check_all(definition, given)
            if checked is not None:
                call = self.publish_events(definition, checked.events, checked.numbers, None, (), (stream, tag))
                with suppress(DifferentDefinition):
                    return (yield from call)
        response = yield from self.send(ClientRequest("GET", stream_path(stream)))
        definition = definition_of(self._parsed(response))
        self._tagged[stream] = definition, response.headers.get(DEFINITION_TAG)
        checked = streams.check_all(definition, given)
        return (yield from self.publish_events(definition, checked.events, checked.numbers, publisher))

    def publish_events(
        self,
        definition: StreamDefinition,
        events: Events,
        numbers: pa.Array | None,
        publisher: str | None,
        refused: Sequence[Mapping[str, Any]] = (),
        guessed: tuple[str, str] | None = None,
        load: Mapping[str, Any] | None = None,
        **params: Any,
    ) -> Call[Receipt]:
        """`refused` are dead letters, each with its `sequence`, that commit together with the events.

        `guessed` is a stream's name or id, and the tag of the definition that it must still stand for. `load` says
        which file they are a part of.
        """
        rows = events.rows
        if events.flags is not None:
            rows = rows.append_column("_flags", pa.array(events.flags))
        if numbers is not None:
            rows = rows.append_column("_sequence", numbers)
        metadata = {key: streams.dump_json(one) for key, one in ((REFUSED, refused), (LOAD, load)) if one} or None
        body = arrow_stream(pa.RecordBatch.from_arrays(rows.columns, names=rows.schema.names, metadata=metadata))
        path = f"{stream_path(guessed[0] if guessed else definition.id)}/events"
        headers = {"Content-Type": ARROW} | ({DEFINITION_TAG: guessed[1]} if guessed else {})
        request = ClientRequest("POST", path, {"publisher": publisher, **params}, body.to_pybytes(), headers)
        answer = yield from self.json(request, repeatable=publisher is not None and numbers is not None)
        self.write_tokens[definition.name] = answer["write_token"]
        return Receipt(**{**answer, "rejected": [Refusal(**one) for one in answer["rejected"]]})

    def examine(self, stream: str, keys: Iterable[Key] | None) -> Call[Result]:
        if keys is None:
            return (yield from self._collect(stream, "rows", [{}]))
        texts = list(dict.fromkeys(map(as_text, key_list(keys))))
        if not texts:
            definition = yield from self.stream(stream)
            return Result(definition, definition.arrow_schema.empty_table())
        groups = [{"key": texts[at : at + _KEYS_PER_REQUEST]} for at in range(0, len(texts), _KEYS_PER_REQUEST)]
        return (yield from self._collect(stream, "rows", groups))

    def history(self, stream: str, key: Key, start: Any, end: Any) -> Call[Result]:
        return self._collect(stream, "history", [{"key": as_text(key), "from": as_text(start), "to": as_text(end)}])

    def _collect(self, stream: str, route: str, queries: list[dict[str, Any]]) -> Call[Result]:
        tables, abouts = [], []
        for query in queries:
            cursor, token = None, self.write_tokens.get(stream.partition(":")[0])
            while True:
                params = {**query, "limit": _PAGE_ROWS, "cursor": cursor, "write_token": token}
                request = ClientRequest("GET", f"{stream_path(stream)}/{route}", params, headers={"Accept": ARROW})
                response = yield from self.send(request)
                if response.headers.get("content-type") != ARROW:
                    raise self._refusal(response)
                table = pa.ipc.open_stream(response.content).read_all()
                tables.append(table.replace_schema_metadata())
                abouts.append(streams.parse_json(table.schema.metadata[b"kbridge"], exact=False))
                if (cursor := abouts[-1]["next"]) is None:
                    break
        if any(about["stream"] != abouts[0]["stream"] for about in abouts):
            return (yield from self._collect(stream, route, queries))  # a new version came between two pages
        snipped, pending = (any(about[mark] for about in abouts) for mark in ("snipped", "pending"))
        return Result(streams.parse_definition(abouts[0]["stream"]), pa.concat_tables(tables), snipped, pending)


def _credentials(token: str | None, login: tuple[str, str] | None) -> dict[str, str]:
    """What is given comes before the environment, and there a token comes before a login."""
    token = (token or ("" if login else os.environ.get("KBRIDGE_TOKEN", ""))).strip()
    if not (token or login) and (user := os.environ.get("KBRIDGE_USER")):
        login = user, os.environ.get("KBRIDGE_PASSWORD", "")
    if login:
        return {"Authorization": f"Basic {base64.b64encode(':'.join(login).encode()).decode()}"}
    if not (token.isascii() and token.isprintable()):
        raise BadRequest("the token has a line break, or another character that is not printable ASCII")
    return {"Authorization": f"Bearer {token}"} if token else {}


def _trusting(ca: str | os.PathLike[str] | None) -> ssl.SSLContext | None:
    try:
        return ssl.create_default_context(cafile=os.fspath(ca)) if ca else None
    except OSError as error:
        raise BadRequest(f"cannot take certificates from {ca}: {error}. Name a PEM file") from None


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
