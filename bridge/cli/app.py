import sys
from typing import Annotated

import typer

from bridge import __version__
from bridge.cli import dead_letters, definitions, emitters, files, passwords, plugins, queries, serve
from bridge.cli.common import say
from bridge.errors import BridgeError

app = typer.Typer(name="kbridge", no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for panel, commands in {
    "Run": (
        serve.demo,
        serve.serve,
        plugins.check,
        queries.status,
        queries.acknowledge,
        emitters.emitters,
        passwords.hash_password,
    ),
    "Write": (files.publish, definitions.define, definitions.validate, definitions.show),
    "Read": (queries.streams, queries.examine, queries.history, queries.tail, dead_letters.dead_letters),
    "Extend": (plugins.plugins, plugins.new_plugin),
}.items():
    for command in commands:
        app.command(rich_help_panel=panel)(command)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"kbridge {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Typed events into Kafka, answered from memory, and on to subscribers and other systems."""


def main() -> None:
    try:
        app()
    except BridgeError as error:
        say(f"Error: {error}", "red")
        sys.exit(1)
