"""Keeping, listing and replaying dead letters."""

from dataclasses import asdict
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from pydantic import TypeAdapter, ValidationError

from bridge._documents import explain
from bridge.errors import BadRequest
from bridge.host._letter_replay import replay_letters
from bridge.kafka._dead_letters import DeadLetter
from bridge.server._http import TheBridge, from_token, integers, json_response, refuse_unknown_parameters, to_token
from bridge.server._shapes import PROBLEMS, Letter, NewLetter, Shape, body_of

router = APIRouter(prefix="/v1/streams/{stream}/dead-letters", tags=["dead letters"], responses=PROBLEMS)


class GivenLetter(NewLetter):
    as_json: str | None = None
    """The row that a replay tries, as JSON text."""


class KeptLetter(Letter, GivenLetter):
    pass


class LetterPage(Shape):
    letters: list[KeptLetter]
    next: str | None


class Replayed(Shape):
    replayed: int
    """Letters that became rows."""
    remaining: int
    """Letters of this page that stay."""
    next: str | None
    """The `cursor` of the next page."""


_GIVEN = TypeAdapter(list[GivenLetter])


@router.post("", response_model=dict[str, int], openapi_extra=body_of("application/json"))
async def add_dead_letters(request: Request, bridge: TheBridge, stream: str) -> Response:
    """Keeps input that a client refused: a list of `origin`, `reason`, `original` in base64 and perhaps `as_json`."""

    def write(body: bytes) -> dict[str, Any]:
        name = bridge.writable(stream).definition.name
        try:
            given = _GIVEN.validate_json(body)
        except ValidationError as error:
            raise BadRequest(explain(error)[:1000]) from None
        bridge.services.ingest.set_aside(
            [
                DeadLetter(name, one.origin, one.reason, one.original, one.as_json.encode() if one.as_json else None)
                for one in given
            ]
        )
        return {"accepted": len(given)}

    response: Response = await request.app.state.writes.run(request, write)
    return response


@router.get("", response_model=LetterPage)
def list_dead_letters(
    bridge: TheBridge, stream: str, limit: Annotated[int, Query(ge=1, le=1000)] = 100, cursor: str | None = None
) -> Response:
    """In the order in which they were last written."""
    (start,) = integers(from_token(cursor, "cursor", 1), "cursor") if cursor else [0]
    letters, following = bridge.services.ingest.dead_letters.page(bridge.writable(stream).definition.name, start, limit)
    next_page = None if following is None else to_token([following])
    return json_response({"letters": list(map(_listed, letters)), "next": next_page})


def _listed(letter: DeadLetter) -> dict[str, Any]:
    fields = {name: value for name, value in asdict(letter).items() if name != "stream"}
    return {"id": letter.id, **fields, "as_json": letter.as_json.decode(errors="replace") if letter.as_json else None}


@router.post("/replay", response_model=Replayed)
async def replay_dead_letters(
    request: Request,
    bridge: TheBridge,
    stream: str,
    limit: Annotated[int, Query(ge=1, le=10_000)] = 10_000,
    cursor: str | None = None,
) -> Response:
    """Letters that the stream now takes become rows, exactly once. The others stay, with their new reasons."""
    refuse_unknown_parameters(request, "limit", "cursor")

    def write(body: bytes) -> dict[str, Any]:
        target, ingest = bridge.writable(stream), bridge.services.ingest
        # A letter with a new reason moves to the end, so all pages stop where the topic ended at the first.
        start, stop = integers(from_token(cursor, "cursor", 2), "cursor") if cursor else (0, ingest.dead_letters.end())
        done = replay_letters(ingest, target, start, stop, limit)
        next_page = None if done.following is None else to_token([done.following, stop])
        return {"replayed": done.replayed, "remaining": done.remaining, "next": next_page}

    response: Response = await request.app.state.writes.run(request, write)
    return response
