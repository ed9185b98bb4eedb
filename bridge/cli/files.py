"""The command that publishes a file, and the options of all that read one."""

import base64
import functools
import inspect
import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import Annotated, Any

import pyarrow as pa
import typer
from pydantic import ValidationError
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from bridge.cli.common import Token, Url, command_name, messages, rereadable, say
from bridge.client import Client
from bridge.documents import explain
from bridge.errors import BadRequest, Refusal, Unavailable, UnknownStream
from bridge.files import REPEATABLE, Chunk, DataFile, FileOptions, Replacements, check_roles, opened, publisher_name
from bridge.streams import StreamDefinition
from bridge.wording import counted

Source = Annotated[Path, typer.Argument(metavar="FILE", help="A file, or - for standard input.", allow_dash=True)]
KeyFields = Annotated[
    list[str] | None, typer.Option("--key", metavar="FIELD", help="A field of the key. May be repeated.")
]
TimeField = Annotated[
    str | None, typer.Option("--time", metavar="FIELD", help="With a key, makes the stream a history.")
]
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


@with_file_options
def publish(
    file: Source,
    stream: Annotated[str, typer.Option(help="The stream. If it is new, it is defined from the file.")],
    key: KeyFields = None,
    time: TimeField = None,
    again: Annotated[bool, typer.Option("--again", help="Publish the file even if it was published before.")] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show what is inferred and refused, and publish nothing.")
    ] = False,
    url: Url = None,
    token: Token = None,
    *,
    options: FileOptions,
) -> None:
    """Publish a file's rows, each exactly once: an interrupted load resumes, and the same file again adds nothing."""
    with rereadable(file) as path, Client(url, token=token) as client:
        data = DataFile(path, options)
        definition = _existing(client, stream, key, time, optional=dry_run)
        if definition is None:
            with noting(data), messages.status(f"Working out the fields of {path.name}"):
                definition = data.infer(stream, key or (), time)
                definition = definition if dry_run else client.define(definition)
                describe(definition, "Would define" if dry_run else "Defined")
        # Input from a pipe is new each time, whatever it holds.
        load = _FilePublish(
            client, definition, path.name, publisher_name(opened(path), options, again or dry_run or path != file)
        )
        load.run(data, dry_run)
    if load.refused:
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


@dataclass
class _FilePublish:
    """One file on its way in. Its record numbers are the sequence of a publisher named after its content."""

    client: Client
    definition: StreamDefinition
    filename: str
    publisher: str
    accepted: int = 0
    refused: int = 0

    def run(self, data: DataFile, dry_run: bool) -> None:
        last = None if dry_run else self.client.last_sequence(self.definition.id, self.publisher)
        columns = (
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TimeRemainingColumn(),
        )
        replacements = Replacements(self.definition)
        with Progress(*columns, console=messages, transient=True, disable=not messages.is_terminal) as bar:
            task = bar.add_task(self.filename, total=1)
            chunks = data.chunks(self.definition)
            with noting(data):  # all is worked out by the first chunk, and is shown before a row is sent
                chunks = chain(list(islice(chunks, 1)), chunks)
            for chunk in chunks:
                for bad in chunk.bad:
                    self._report(bad.refusal)
                replacements.add(chunk.events)
                if dry_run:
                    self.accepted += len(chunk.events)
                else:
                    self._send(chunk, last)
                bar.update(
                    task, completed=chunk.progress, description=f"{self.filename}: {counted(self.accepted, 'row')}"
                )
        if note := replacements.note():
            say(f"Note: {note}")
        self._conclude(dry_run, resumed=last is not None)

    def _send(self, chunk: Chunk, last: int | None) -> None:
        calls, run = self.client._calls, self.client._run
        letters = [
            {
                "origin": f"file {self.filename}, {bad.refusal.place}",
                "sequence": bad.refusal.row,
                "reason": bad.refusal.cause,
                "original": base64.b64encode(bad.original[:_MAX_LETTER_BYTES]).decode(),
                "as_json": bad.as_json.decode() if bad.as_json and len(bad.as_json) <= _MAX_LETTER_BYTES else None,
            }
            for bad in chunk.bad
            if last is None or bad.refusal.row > last
        ]
        if letters or (len(chunk.events) and (last is None or chunk.records[-1] > last)):
            numbers = pa.array(chunk.records, pa.int64())
            receipt = run(
                calls.publish_events(
                    self.definition, chunk.events, numbers, self.publisher, letters, on_error="dead-letter"
                )
            )
            self.accepted += receipt.accepted
            for refusal in receipt.rejected:
                record = int(chunk.records[refusal.row])
                self._report(replace(refusal, row=record, line=chunk.line_of(record)))

    def _report(self, refusal: Refusal) -> None:
        self.refused += 1
        if self.refused <= _SHOWN_REFUSALS:
            say(f"{self.filename}, {refusal}", "red")

    def _conclude(self, dry_run: bool, resumed: bool) -> None:
        rows, name, stream = counted(self.accepted, "row"), self.definition.name, self.definition.id
        if dry_run:
            say(f"Would publish {rows} to {stream}, and refuse {self.refused:,}. Nothing was changed.")
        elif resumed and not self.accepted:
            say(f"{self.filename} is in {stream} already, so nothing was added. --again publishes it anyway.")
        else:
            say(f"Published {rows} to {stream}{', resuming an earlier load' if resumed else ''}", "green")
        if self.refused and not dry_run:
            listing = f"{command_name()} dead-letters {shlex.quote(name)}"
            say(f"Refused {counted(self.refused, 'row')}. `{listing}` lists them.", "red")


def describe(definition: StreamDefinition, verb: str) -> None:
    roles = dict.fromkeys(definition.key, "  (key)") | {definition.time: "  (time)"}
    width = max(len(member.name) for member in definition.fields)
    say(f"{verb} {definition.id}, a {definition.contract}:", "bold")
    for member in definition.fields:
        say(f"  {member.name:{width}}  {member.type}{roles.get(member.name, '')}")
