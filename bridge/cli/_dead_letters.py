"""The command that lists and replays dead letters."""

import base64
import shlex
from collections.abc import Iterator
from typing import Annotated, Any

import typer

from bridge.cli._common import Format, OutputFormat, StreamName, Token, Url, command_name, counted, say
from bridge.cli._output import Printer
from bridge.client import Client
from bridge.client._calls import Request, stream_path


def dead_letters(
    stream: StreamName,
    replay: Annotated[
        bool, typer.Option("--replay", help="Store those that the stream now takes. Fails if any remain.")
    ] = False,
    form: OutputFormat = Format.table,
    url: Url = None,
    token: Token = None,
) -> None:
    """List what could not be stored or read, with the reason. As JSON Lines, originals are in base64."""
    with Client(url, token=token) as client:
        if replay:
            _replay(client, stream)
        else:
            _list(client, stream, form)


def _pages(client: Client, method: str, path: str, **params: Any) -> Iterator[Any]:
    while True:
        yield (page := client._run(client._calls.json(Request(method, path, params))))
        if page["next"] is None:
            return
        params["cursor"] = page["next"]


def _list(client: Client, stream: str, form: Format) -> None:
    printer = Printer(form, ["time", "origin", "reason", "original"])
    for page in _pages(client, "GET", f"{stream_path(stream)}/dead-letters", limit=1000):
        for letter in page["letters"] if form is not Format.jsonl else ():
            letter["original"] = base64.b64decode(letter["original"]).decode(errors="backslashreplace")
        printer.write(page["letters"])


def _replay(client: Client, stream: str) -> None:
    pages = list(_pages(client, "POST", f"{stream_path(stream)}/dead-letters/replay"))
    replayed, remaining = (sum(page[count] for page in pages) for count in ("replayed", "remaining"))
    say(f"Replayed {counted(replayed, 'dead letter')} into {stream}", "green" if replayed else None)
    if remaining:
        listing = f"{command_name()} dead-letters {shlex.quote(stream)}"
        say(f"Kept {counted(remaining, 'dead letter')} that cannot be stored. `{listing}` says why.", "red")
        raise typer.Exit(1)
