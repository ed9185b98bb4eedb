"""Commands that ask a bridge."""

import shlex
from typing import Annotated, Any

import typer

from bridge.cache import Event, HistoryModel
from bridge.cli.common import Format, OutputFormat, Raw, StreamName, Token, Url, command_name, say
from bridge.cli.output import Printer
from bridge.client import Client, ClientRequest, Result, stream_path
from bridge.errors import BadRequest
from bridge.files import CsvWriter
from bridge.streams import REMOVE, StreamDefinition, check_all, json_keys, json_rows, json_values, time_array, time_type
from bridge.wording import counted

_KEY_HELP = "A key of several fields is a JSON array."
Keys = Annotated[list[str] | None, typer.Option("--key", help=f"Only this key. May be repeated. {_KEY_HELP}")]
From = Annotated[str | None, typer.Option("--from", metavar="TIME", help="The earliest time, inclusive.")]
_NUMBERS = ("int", "long", "float", "double", "decimal")


def _printer(definition: StreamDefinition, form: Format, raw: bool, *extra: str) -> Printer:
    numbers = [member.name for member in definition.fields if member.type.kind in _NUMBERS]
    names = [*definition.arrow_schema.names, *extra]
    return Printer(form, names, numbers, CsvWriter(names, definition, raw=raw))


def _print(result: Result, form: Format, raw: bool) -> None:
    printer = _printer(result.stream, form, raw)
    for batch in result.to_arrow().to_batches() or [None]:
        printer.write([] if batch is None else json_rows(result.stream.fields, batch))
    if form is Format.table:
        say(counted(len(result), "row"), "dim")
    if result.snipped:
        say("Rows may be missing: the cache does not keep all of this stream.", "yellow")
    if result.pending:
        say("A publisher's transaction on this key is still open.", "yellow")


def examine(
    stream: StreamName,
    key: Keys = None,
    form: OutputFormat = Format.table,
    raw: Raw = False,
    url: Url = None,
    token: Token = None,
) -> None:
    """Print the latest row of each key, or a plain stream's recent events."""
    with Client(url, token=token) as client:
        _print(client.examine(stream, key or None), form, raw)


def history(
    stream: StreamName,
    key: Annotated[str, typer.Argument(metavar="KEY", help=_KEY_HELP)],
    start: From = None,
    end: Annotated[
        str | None,
        typer.Option("--to", metavar="TIME", help="The latest time, inclusive. A date takes in its whole day."),
    ] = None,
    form: OutputFormat = Format.table,
    raw: Raw = False,
    url: Url = None,
    token: Token = None,
) -> None:
    """Print a key's points, oldest first."""
    with Client(url, token=token) as client:
        _print(client.history(stream, key, start, end), form, raw)


def tail(
    stream: StreamName,
    key: Keys = None,
    start: From = None,
    form: OutputFormat = Format.table,
    raw: Raw = False,
    url: Url = None,
    token: Token = None,
) -> None:
    """Print the current rows, or a history since --from, and then every change. Rides out outages."""
    with Client(url, token=token) as client:
        definition = client.stream(stream)
        if start is not None and definition.contract != "history":
            raise BadRequest(f"--from needs a history, and {definition.name} is a {definition.contract}")
        if start is not None and not key:
            raise BadRequest("--from needs --key: a history is followed key by key")
        contract: Any = "history" if start is not None else "ticker" if definition.contract == "ticker" else "stream"
        model, printer, was_live = HistoryModel(), None, False
        with client.subscribe(
            stream, key or None, from_time=start, contract=contract, snapshot=True, name="tail"
        ) as updates:
            for update in updates:
                if printer is None or update.rows.stream.fields != definition.fields:
                    definition = update.rows.stream
                    printer = _printer(definition, form, raw, *(["_delete"] if definition.key else []))
                events = update.events
                if contract == "history":
                    events = [change for event in events for change in model.apply(event) or ()]
                if events:
                    printer.write(_as_rows(definition, events))
                elif update.kind == "live":
                    say("Live again." if was_live else "Live. Ctrl-C stops.", "dim")
                    was_live = True
                elif update.detail:
                    say(f"{update.kind.capitalize()}: {update.detail}", "yellow")


def _as_rows(definition: StreamDefinition, events: list[Event]) -> list[dict[str, Any]]:
    """Rows that could be published again."""
    upserts = check_all(definition, [event.row for event in events if not event.flags & REMOVE]).events.rows
    rows = iter(json_rows(definition.fields, upserts))
    return [_as_delete(definition, event) if event.flags & REMOVE else next(rows) for event in events]


def _as_delete(definition: StreamDefinition, event: Event) -> dict[str, Any]:
    (key,) = json_keys(definition, [event.key])
    row = dict(zip(definition.key, key if len(definition.key) > 1 else [key], strict=True))
    if definition.time and event.time is not None:
        (row[definition.time],) = json_values(time_array(definition, [event.time]), time_type(definition))
    return row | {"_delete": True}


def streams(form: OutputFormat = Format.table, raw: Raw = False, url: Url = None, token: Token = None) -> None:
    """List the streams. As JSON Lines, with their whole definitions."""
    with Client(url, token=token) as client:
        listed = client._run(client._calls.get("/v1/streams"))
    brief = [{**one, "key": ", ".join(one["key"]), "fields": len(one["fields"])} for one in listed]
    names = ["id", "contract", "key", "time", "fields", "topic"]
    Printer(form, names, ["fields"], CsvWriter(names, raw=raw)).write(listed if form is Format.jsonl else brief)
    if not listed:
        say(f"There are no streams yet. Try `{command_name()} publish FILE --stream NAME --key FIELD`.")


def status(url: Url = None, token: Token = None) -> None:
    """Show each cache and each plugin. Fails if the bridge is not ready."""
    with Client(url, token=token) as client:
        state = client._run(client._calls.get("/v1/status"))
    caches = [{**one, "subscribers": len(one.get("agents", ()))} for one in state["caches"]]
    numbers = ["keys", "rows", "bytes", "subscribers", "unreadable"]
    Printer(Format.table, ["stream", "contract", *numbers, "problem"], numbers).write(caches)
    collectors = {one["name"] for one in state["plugins"] if one["kind"] == "collector"}
    if state["plugins"]:
        print(flush=True)
        # A collector's rows are those of its cache, above.
        plugins = [one | {"rows": None} if one["kind"] == "collector" else one for one in state["plugins"]]
        names = ["kind", "name", "plugin", "stream", "state", "rows", "restarts", "error"]
        Printer(Format.table, names, ["rows", "restarts"]).write(plugins)
        for one in (one for one in plugins if one.get("left_out")):
            counts = ", ".join(f"{name} ({count:,})" for name, count in sorted(one["left_out"].items()))
            say(f"The publisher {one['name']} has left out fields that {one['stream']} lacks: {counts}", "yellow")
    for one in (one for one in caches if one.get("loss") and one["stream"] not in collectors):
        cure = f"`{command_name()} acknowledge {shlex.quote(one['stream'])}` ends this report"
        say(f"{one['stream']} has lost data: {one['loss']}. {cure}", "red")
    if not state["ready"]:
        say("Not ready: " + "; ".join(f"{name}: {problem}" for name, problem in state["problems"].items()), "red")
        raise typer.Exit(1)


def acknowledge(stream: StreamName, url: Url = None, token: Token = None) -> None:
    """End the report that a stream's topic was deleted, or has gone back after a restore."""
    with Client(url, token=token) as client:
        answer = client._run(client._calls.json(ClientRequest("POST", f"{stream_path(stream)}/acknowledge-loss")))
    for loss in answer["losses"]:
        say(f"Acknowledged: {loss}", "green")
    if not answer["losses"]:
        say(f"{stream} has no loss to acknowledge")
