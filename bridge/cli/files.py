"""Publishing a file, and saying how it goes. Slow to import."""

import base64
import functools
import inspect
import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Annotated, Any

import msgspec
import pyarrow as pa
import typer
from pydantic import ValidationError
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from bridge.cli.common import command_name, messages, rereadable, say
from bridge.client import Client, stream_path
from bridge.documents import explain
from bridge.errors import BadRequest, Refusal, Unavailable, UnknownStream
from bridge.files import (
    REPEATABLE,
    Chunk,
    DataFile,
    FileLoad,
    FileOptions,
    LoadState,
    check_roles,
    opened,
    publisher_name,
)
from bridge.streams import StreamDefinition
from bridge.wording import counted

_SHOWN_REFUSALS = 20
_MAX_LETTER_BYTES = 1 << 20


def with_file_options(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command one flag for each field of FileOptions, and passes them as its `options`."""

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        try:
            options = FileOptions(**{name: arguments.pop(name) for name in FileOptions.model_fields})
        except ValidationError as error:
            raise BadRequest(f"--{explain(error).replace('_', '-', 1)}") from None
        command(**arguments, options=options)

    flags = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=None,
            annotation=Annotated[
                list[str] | None if name in REPEATABLE else str | None,
                typer.Option(help=field.description, rich_help_panel="Reading the file"),
            ],
        )
        for name, field in FileOptions.model_fields.items()
    ]
    own = [parameter for parameter in inspect.signature(command).parameters.values() if parameter.name != "options"]
    run.__signature__ = inspect.Signature([*own, *flags])  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in (*own, *flags)}
    return run


def publish_file(
    client: Client,
    file: Path,
    stream: str,
    key: list[str] | None,
    time: str | None,
    options: FileOptions,
    *,
    again: bool,
    mended: bool,
    dry_run: bool,
) -> None:
    with rereadable(file) as path:
        data = DataFile(path, options)
        definition = _existing(client, stream, key, time, optional=dry_run)
        exists = definition is not None
        if definition is None:
            with noting(data), messages.status(f"Working out the fields of {path.name}"):
                definition = data.infer(stream, key or (), time)
                definition = definition if dry_run else client.define(definition)
                describe(definition, "Would define" if dry_run else "Defined")
        target = _RemoteLoads(client, definition, path.name) if exists or not dry_run else None
        load = FileLoad(data, definition, path.name, target, dry_run)
        # Input from a pipe is new each time, whatever it holds.
        publisher = publisher_name(opened(path), options, again or path != file)
        _run(load, load.run(publisher, again=again, mended=mended, is_piped=path != file))
    _conclude(load)
    if load.rejected_count:
        raise typer.Exit(1)


@contextmanager
def noting(data: DataFile) -> Iterator[None]:
    """Prints what is worked out meanwhile, also before an error, which it may well explain."""
    known = len(data.notes)
    try:
        yield
    finally:
        for note in data.notes[known:]:
            say(f"Note: {note}")


def _existing(
    client: Client, stream: str, key: list[str] | None, time: str | None, optional: bool
) -> StreamDefinition | None:
    try:
        definition = client.stream(stream)
    except UnknownStream:
        if ":" in stream:
            raise
        return None
    except Unavailable:
        if not optional:
            raise
        say("No bridge answers, so the stream is taken to be new.")
        return None
    check_roles(definition, key, time)
    return definition


@dataclass(frozen=True)
class _RemoteLoads:
    """A `LoadTarget` behind HTTP."""

    client: Client
    definition: StreamDefinition
    filename: str

    def noted(self) -> list[LoadState]:
        return msgspec.convert(self._get(None), list[LoadState])

    def state(self, publisher: str) -> LoadState:
        return msgspec.convert(self._get(publisher), LoadState)

    def _get(self, publisher: str | None) -> Any:
        return self.client._run(self.client._calls.get(f"{stream_path(self.definition.id)}/loads", publisher=publisher))

    def send(self, publisher: str, part: Chunk, note: str, mends: bool) -> tuple[int, list[Refusal]]:
        letters = [
            {
                "origin": bad.origin,
                "sequence": bad.refusal.row,
                "reason": bad.refusal.cause,
                "original": base64.b64encode(bad.original[:_MAX_LETTER_BYTES]).decode(),
                "as_json": bad.as_json.decode() if bad.as_json and len(bad.as_json) <= _MAX_LETTER_BYTES else None,
            }
            for bad in part.bad
        ]
        numbers, load = pa.array(part.records, pa.int64()), {"filename": self.filename, "note": note, "mends": mends}
        call = self.client._calls.publish_events(self.definition, part.events, numbers, publisher, letters, load=load)
        receipt = self.client._run(call)
        return receipt.accepted, receipt.rejected


def _run(load: FileLoad, chunks: Iterator[Chunk]) -> None:
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    shown = 0

    def show_refusals() -> None:
        nonlocal shown
        for refusal in load.rejected[shown:_SHOWN_REFUSALS]:
            say(f"{load.filename}, {refusal}", "red")
        shown = len(load.rejected)

    with Progress(*columns, console=messages, transient=True, disable=not messages.is_terminal) as bar:
        task = bar.add_task(load.filename, total=1)
        with noting(load.data):  # all is worked out by the first chunk, and is shown before a row is sent
            chunks = chain(list(islice(chunks, 1)), chunks)
        for chunk in chunks:
            show_refusals()
            bar.update(task, completed=chunk.progress, description=f"{load.filename}: {counted(load.accepted, 'row')}")
    show_refusals()


def _conclude(load: FileLoad) -> None:
    for note in load.notes:
        say(f"Note: {note}")
    rows, stream = counted(load.accepted, "row"), load.definition.id
    there = f"{counted(load.duplicates, 'row')} of {load.filename} {'is' if load.duplicates == 1 else 'are'}"
    there += f" in {stream} already"
    if load.duplicates and not load.accepted and not load.dry_run:
        say(f"{there}, so nothing was added. --again publishes the file anyway.")
    else:
        if load.dry_run:
            say(f"Would publish {rows} to {stream}, and refuse {load.rejected_count:,}. Nothing was changed.")
        else:
            say(f"Published {rows} to {stream}{', resuming an earlier load' if load.is_resumed else ''}", "green")
        if load.duplicates:
            say(f"{there}.")
    if load.rejected_count and not load.dry_run:
        listing = f"{command_name()} dead-letters {shlex.quote(load.definition.name)}"
        say(f"Refused {counted(load.rejected_count, 'row')}. `{listing}` lists them.", "red")


def describe(definition: StreamDefinition, verb: str) -> None:
    roles = dict.fromkeys(definition.key, "  (key)") | {definition.time: "  (time)"}
    width = max(len(member.name) for member in definition.fields)
    say(f"{verb} {definition.id}, a {definition.contract}:", "bold")
    for member in definition.fields:
        say(f"  {member.name:{width}}  {member.type}{roles.get(member.name, '')}")
