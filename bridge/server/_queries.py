"""Latest rows and history, a page at a time."""

from typing import Annotated, Any

import pyarrow as pa
from fastapi import APIRouter, Query, Request, Response

from bridge.cache import Page
from bridge.errors import BadRequest
from bridge.host._bridge import Bridge
from bridge.host._feed import Cache
from bridge.server._http import (
    ARROW,
    Int64,
    TheBridge,
    from_token,
    integers,
    json_response,
    not_ours,
    refuse_unknown_parameters,
    to_token,
)
from bridge.server._shapes import PROBLEMS, RowsPage
from bridge.streams import native_form
from bridge.streams._json import dump_json
from bridge.streams._keys import json_keys, parse_keys
from bridge.streams._render import json_rows

router = APIRouter(prefix="/v1/streams/{stream}", tags=["queries"], responses=PROBLEMS)
_PAGING = ("key", "limit", "cursor", "int64", "write_token")
_KEY_HELP = "A key of several fields is a JSON array."
Limit = Annotated[int, Query(ge=1, le=100_000)]
Cursor = Annotated[str | None, Query(description="The `next` of the page before. It works on any replica.")]
WriteToken = Annotated[
    str | None, Query(description="From the answer to a write, or `latest` for all that Kafka has now.")
]


def cache_after(bridge: Bridge, stream: str, write_token: str | None) -> Cache:
    if write_token is None or write_token == "latest":
        return bridge.cache(stream, latest=write_token is not None)
    topic, offsets = from_token(write_token, "write_token", 2)
    if offsets is None:
        return bridge.cache(stream, latest=True)
    return bridge.cache(stream, {str(topic): dict(enumerate(integers(offsets, "write_token")))})


@router.get("/rows", response_model=RowsPage)
def latest_rows(
    request: Request,
    bridge: TheBridge,
    stream: str,
    key: Annotated[list[str] | None, Query(description=f"May be repeated. {_KEY_HELP}")] = None,
    limit: Limit = 1000,
    cursor: Cursor = None,
    int64: Int64 = "number",
    write_token: WriteToken = None,
) -> Response:
    """The latest row of each key, in order of key. Under the stream contract, the recent events, oldest first."""
    refuse_unknown_parameters(request, *_PAGING)
    cache = cache_after(bridge, stream, write_token)
    definition, after = cache.collector.definition, _position(cache, cursor, "rows")
    is_tail = definition.contract == "stream"
    if after is not None:
        after = integers([after], "cursor")[0] if is_tail else parse_keys(definition, [after])[0]
    page = cache.collector.latest(key, after=after, limit=limit)
    following = page.next if is_tail or page.next is None else json_keys(definition, [page.next])[0]
    return _answer(request, cache, page, _cursor(cache, following, "rows"), int64)


@router.get("/history", response_model=RowsPage)
def history(
    request: Request,
    bridge: TheBridge,
    stream: str,
    key: Annotated[str, Query(description=_KEY_HELP)],
    start: Annotated[str | None, Query(alias="from", description="Inclusive.")] = None,
    end: Annotated[str | None, Query(alias="to", description="Inclusive. A bare date takes in the whole day.")] = None,
    limit: Limit = 1000,
    cursor: Cursor = None,
    int64: Int64 = "number",
    write_token: WriteToken = None,
) -> Response:
    """One key's points, oldest first."""
    refuse_unknown_parameters(request, *_PAGING, "from", "to")
    if len(request.query_params.getlist("key")) > 1:
        raise BadRequest("a history query takes one key")
    cache = cache_after(bridge, stream, write_token)
    after = _position(cache, cursor, "history")
    if after is not None and len(integers(after, "cursor")) != 2:
        raise not_ours("cursor")
    page = cache.collector.history(key, start or None, end or None, after=after and tuple(after), limit=limit)
    return _answer(request, cache, page, _cursor(cache, page.next, "history"), int64)


def _cursor(cache: Cache, position: Any, query: str) -> str | None:
    return None if position is None else to_token([query, cache.topic.id, position])


def _position(cache: Cache, cursor: str | None, query: str) -> Any:
    if not cursor:
        return None
    its_query, topic_id, position = from_token(cursor, "cursor", 3)
    if its_query != query:
        raise not_ours("cursor")
    if topic_id != cache.topic.id:
        raise BadRequest("the cursor is from another stream, or from a topic that was replaced; start again without it")
    return position


def _answer(request: Request, cache: Cache, page: Page, cursor: str | None, int64: str) -> Response:
    definition = cache.collector.definition
    about = {"next": cursor, "snipped": page.snipped or bool(cache.gaps), "pending": page.pending}
    if ARROW not in request.headers.get("accept", ""):
        return json_response(
            {"rows": json_rows(definition.fields, page.rows, longs_as_text=int64 == "string"), **about}
        )
    rows = page.rows.replace_schema_metadata({"kbridge": dump_json({"stream": native_form(definition), **about})})
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, rows.schema) as writer:
        writer.write(rows)
    return Response(sink.getvalue().to_pybytes(), media_type=ARROW)
