"""The `approvals` commands, and the question that `toolbus run` asks at a terminal."""

import asyncio
import getpass
import json
import os
import sys
import threading
from contextlib import suppress
from typing import Annotated

import typer

from toolbus.bus import is_embedded
from toolbus.cli import options
from toolbus.cli.display import Display
from toolbus.cli.options import DEFAULT_KAFKA, DEFAULT_NAMESPACE, setting
from toolbus.cli.output import local_time, print_json, print_rows, say
from toolbus.cli.process import async_command, existing_client, open_index
from toolbus.client import Client
from toolbus.client.client import reader_of
from toolbus.errors import NotFound
from toolbus.runs import OpenApproval
from toolbus.wire.events import ApprovalRequested
from toolbus.wire.inbox import Decision
from toolbus.wire.text import encodable, printable

approvals = typer.Typer(help="List, approve and deny waiting calls.", no_args_is_help=True)

CallId = Annotated[str, typer.Argument(metavar="CALL", help="As `list` shows it.")]
By = Annotated[str | None, setting("by", "Who decides; your login if not given.", metavar="NAME")]
Reason = Annotated[
    str, typer.Option(help="Why. The model reads it if the call is denied.", metavar="TEXT")
]


@approvals.command("list")
@async_command
async def list_approvals(
    bus: options.Bus = DEFAULT_KAFKA,
    namespace: options.Namespace = DEFAULT_NAMESPACE,
    json: options.Json = False,
) -> None:
    """Show each waiting call with all its arguments, the oldest first."""
    async with open_index(bus, namespace) as index:
        waiting = index.approvals()
    if json:
        print_json({"items": [each.model_dump(mode="json") for each in waiting]})
        return
    if not waiting:
        say("No call is waiting for approval.")
    for each in waiting:
        print(printable(_describe(each)), end="\n\n")


@approvals.command()
@async_command
async def approve(
    call: CallId,
    by: By = None,
    reason: Reason = "",
    bus: options.Bus = DEFAULT_KAFKA,
    namespace: options.Namespace = DEFAULT_NAMESPACE,
    json: options.Json = False,
) -> None:
    """Let one call run, with the arguments that `list` shows."""
    await _decide(call, True, by, reason, bus, namespace, json)


@approvals.command()
@async_command
async def deny(
    call: CallId,
    by: By = None,
    reason: Reason = "",
    bus: options.Bus = DEFAULT_KAFKA,
    namespace: options.Namespace = DEFAULT_NAMESPACE,
    json: options.Json = False,
) -> None:
    """Refuse one call. The model is told, and the run goes on."""
    await _decide(call, False, by, reason, bus, namespace, json)


async def _decide(
    call: str, approve: bool, by: str | None, reason: str, bus: str, namespace: str, json: bool
) -> None:
    by = encodable(by or _login())
    async with existing_client(bus, namespace) as client:
        await client.decide(call, approve, by=by, reason=reason)
        ours = Decision(id=call, approve=approve, by=by, reason=encodable(reason))
        if not is_embedded(bus) and await (await reader_of(client)).confirm(ours):
            outcome = "approved" if approve else "denied"
        else:
            outcome = "recorded; it counts when an aggregator reads it"
    print_rows([{"call": call, "outcome": outcome}], ["call", "outcome"], as_json=json)


def _describe(approval: OpenApproval) -> str:
    lines = [
        f"{approval.id}, from agent {approval.agent}, expires {local_time(approval.expires_at)}",
        approval.context and f"Context: {json.dumps(approval.context, ensure_ascii=False)}",
        _in_full(approval.tool, approval.arguments, approval.note),
    ]
    return "\n".join(line for line in lines if line)


def _in_full(tool: str, arguments: object, note: str | None) -> str:
    text = (
        f"{tool} needs approval to run with:\n{json.dumps(arguments, indent=2, ensure_ascii=False)}"
    )
    return f"{text}\n{note}" if note else text


def _login() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return "terminal"


async def ask_and_decide(client: Client, request: ApprovalRequested, display: Display) -> None:
    if request.call not in (await (await reader_of(client)).view(request.run)).approvals:
        return
    if sys.stdin.isatty() and sys.stderr.isatty():
        with display.suspended():
            say(f"{_in_full(request.tool, request.arguments, request.note)}\nApprove? [y/N]")
            approve = (await _read_line()).strip().lower() in ("y", "yes")
        by, reason = _login(), ""
    else:
        approve, by, reason = False, "toolbus", "there is no terminal at which to ask."
        say(f"{request.tool} needs approval, and is denied: {reason}")
    # The approval may have expired while the user was being asked.
    with suppress(NotFound):
        await client.decide(request.call, approve, by=by, reason=reason)


async def _read_line() -> str:
    """Read on a daemon thread, so that an unanswered question does not keep the process alive."""
    loop = asyncio.get_running_loop()
    lines: asyncio.Queue[str] = asyncio.Queue()

    def read() -> None:
        loop.call_soon_threadsafe(lines.put_nowait, os.read(0, 1024).decode(errors="replace"))

    threading.Thread(target=read, daemon=True).start()
    return await lines.get()
