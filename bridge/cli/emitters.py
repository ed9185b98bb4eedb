"""The command that lists, pauses, resumes and rewinds emitters."""

from enum import StrEnum
from typing import Annotated
from urllib.parse import quote

import typer

from bridge.cli.common import Format, OutputFormat, Token, Url, json_client, say
from bridge.cli.output import Printer
from bridge.wording import counted


class Order(StrEnum):
    pause = "pause"
    resume = "resume"
    rewind = "rewind"


_DONE = {Order.pause: "Paused", Order.resume: "Resumed", Order.rewind: "Rewound"}


def emitters(
    order: Annotated[Order | None, typer.Argument(help="It holds on every replica.", show_default=False)] = None,
    name: Annotated[str | None, typer.Argument(help="The emitter's name.", show_default=False)] = None,
    to: Annotated[
        str | None, typer.Option(metavar="TIME", help="For rewind: a time of arrival, `earliest` or `latest`.")
    ] = None,
    form: OutputFormat = Format.table,
    url: Url = None,
    token: Token = None,
) -> None:
    """List the emitters with their lag; or pause, resume or rewind one."""
    if order is not None and name is None:
        raise typer.BadParameter(f"name the emitter to {order}")
    if (order is Order.rewind) != (to is not None):
        raise typer.BadParameter("rewind and --to go together")
    with json_client(url, token) as client:
        if order is None:
            answer = client.ask("GET", "/v1/emitters")
        else:
            answer = client.ask("POST", f"/v1/emitters/{quote(name or '', safe='')}/{order}", to=to)
    if order is None:
        for one in answer if form is not Format.jsonl else ():
            one["trouble"] = "; ".join(filter(None, [one["error"], *one["warnings"]]))
        Printer(form, ["name", "plugin", "stream", "state", "lag", "rows", "rejected", "trouble"]).write(answer)
    else:
        behind = "" if answer["lag"] is None else f", {counted(answer['lag'], 'offset')} behind"
        stays = "; it stays paused" if answer["paused"] and order is Order.rewind else ""
        say(f"{_DONE[order]} {name}{behind}{stays}", "green")
