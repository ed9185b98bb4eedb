"""The command that lists, replays and discards dead letters."""

import base64
import shlex
from collections import Counter
from collections.abc import Iterator
from typing import Annotated, Any

import typer

from bridge.cli.common import Format, OutputFormat, Raw, StreamName, Token, Url, command_name, say
from bridge.cli.output import Printer
from bridge.client import Client, ClientRequest, stream_path
from bridge.errors import BadRequest
from bridge.files import CsvWriter
from bridge.wording import counted


def dead_letters(
    stream: StreamName,
    replay: Annotated[
        bool, typer.Option("--replay", help="Store those that the stream now takes. Fails if any remain.")
    ] = False,
    discard: Annotated[
        list[str] | None, typer.Option("--discard", metavar="ID", help="Remove this letter for good. May be repeated.")
    ] = None,
    discard_all: Annotated[bool, typer.Option("--discard-all", help="Remove every letter for good.")] = False,
    emitter: Annotated[
        str | None, typer.Option(metavar="NAME", help="List or discard only the letters of this emitter.")
    ] = None,
    form: OutputFormat = Format.table,
    raw: Raw = False,
    url: Url = None,
    token: Token = None,
) -> None:
    """List what could not be stored or read, with the reason. As JSON Lines, originals are in base64."""
    if replay + bool(discard) + discard_all > 1:
        raise BadRequest("give only one of --replay, --discard and --discard-all")
    if replay and emitter is not None:
        raise BadRequest(f"an emitter's letters are not replayed. {_how_to_resend(emitter)}")
    with Client(url, token=token) as client:
        if replay:
            _replay(client, stream)
        elif discard or discard_all:
            _discard(client, stream, sorted(set(discard or ())), emitter)
        else:
            _list(client, stream, form, raw, emitter)


def _pages(client: Client, method: str, path: str, **params: Any) -> Iterator[Any]:
    while True:
        yield (page := client._run(client._calls.json(ClientRequest(method, path, params))))
        if page["next"] is None:
            return
        params["cursor"] = page["next"]


def _list(client: Client, stream: str, form: Format, raw: bool, emitter: str | None) -> None:
    names = ["id", "time", "emitter", "origin", "reason", "original"]
    printer = Printer(form, names, csv=CsvWriter(names, raw=raw))
    for page in _pages(client, "GET", f"{stream_path(stream)}/dead-letters", limit=1000, emitter=emitter):
        for letter in page["letters"] if form is not Format.jsonl else ():
            letter["original"] = base64.b64decode(letter["original"]).decode(errors="backslashreplace")
        printer.write(page["letters"])


def _replay(client: Client, stream: str) -> None:
    pages = list(_pages(client, "POST", f"{stream_path(stream)}/dead-letters/replay"))
    replayed, remaining = (sum(page[count] for page in pages) for count in ("replayed", "remaining"))
    say(f"Replayed {counted(replayed, 'dead letter')} into {stream}", "green" if replayed else None)
    emitters = sum((Counter(page["emitters"]) for page in pages), Counter[str]())
    if refused := remaining - emitters.total():
        listing = f"{command_name()} dead-letters {shlex.quote(stream)}"
        say(f"Kept {counted(refused, 'dead letter')} that cannot be stored. `{listing}` says why.", "red")
    for emitter, count in sorted(emitters.items()):
        say(f"Kept {counted(count, 'dead letter')} of the emitter {emitter}. {_how_to_resend(emitter)}", "yellow")
    if remaining:
        raise typer.Exit(1)


def _how_to_resend(emitter: str) -> str:
    rewind = f"{command_name()} emitters rewind {shlex.quote(emitter)} --to TIME"
    return f"The rows are in the stream already; `{rewind}` sends them again."


def _discard(client: Client, stream: str, ids: list[str], emitter: str | None) -> None:
    which = {"id": ids} if ids else {"all": True}
    pages = _pages(client, "DELETE", f"{stream_path(stream)}/dead-letters", emitter=emitter, **which)
    discarded = sum(page["discarded"] for page in pages)
    say(f"Discarded {counted(discarded, 'dead letter')} of {stream}", "green" if discarded else None)
    if discarded < len(ids):
        say(f"{counted(len(ids) - discarded, 'id')} matched no letter.", "red")
        raise typer.Exit(1)
