"""Following one run from the command line, to its result and exit code."""

import asyncio
import json
import os
import sys
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING

import typer

from toolbus.cli.display import Display, open_display
from toolbus.cli.output import EXIT_INCOMPLETE, print_json, say
from toolbus.client import Client, RunHandle
from toolbus.errors import NotFound
from toolbus.wire.events import ApprovalRequested, CallRequested, Event, RunSubmitted
from toolbus.wire.reports import RunResult
from toolbus.wire.text import printable

if TYPE_CHECKING:
    from toolbus.app import App

Begin = Callable[[Client], Awaitable[RunHandle]]

HINT_SECONDS = 10.0


async def run_here(app: "App", bus: str, namespace: str, begin: Begin) -> RunResult:
    from toolbus.local import Runtime

    runtime = Runtime(
        app.agents, app.tools, bus=bus, namespace=namespace, lifespan=app.lifespan, service=app.name
    )
    async with runtime as client:
        handle = await begin(client)
        try:
            with open_display() as display:
                async for event in handle.events():
                    display.show(event)
                    if isinstance(event, ApprovalRequested):
                        await _decide(client, event, display)
        except asyncio.CancelledError:
            await handle.cancel()
            say("Cancelled.")
            raise
        return await handle.result()


async def run_there(bus: str, namespace: str, begin: Begin) -> RunResult:
    async with Client(bus, namespace=namespace) as client:
        handle = await begin(client)
        say(f"Run {handle.id}")
        later = asyncio.get_running_loop().call_later
        hint = later(HINT_SECONDS, say, "No aggregator has taken up the run yet. Is one running?")
        try:
            with open_display() as display:
                async for event in handle.events():
                    display.show(event)
                    hint.cancel()
                    if text := _hint_after(event):
                        hint = later(HINT_SECONDS, say, text)
        except asyncio.CancelledError:
            say(f"The run goes on. `toolbus runs cancel {handle.id}` stops it.")
            raise
        finally:
            hint.cancel()
        return await handle.result()


def _hint_after(event: Event) -> str | None:
    if isinstance(event, RunSubmitted):
        return "Still waiting for a model worker, or for an earlier run of the conversation."
    if isinstance(event, CallRequested):
        return "Still waiting for an executor. `toolbus tools list` shows what is queued."
    return None


async def _decide(client: Client, request: ApprovalRequested, display: Display) -> None:
    statuses = {call.id: call.status for call in (await client.get(request.run)).calls}
    if statuses[request.call] != "awaiting_approval":
        return
    if sys.stdin.isatty() and sys.stderr.isatty():
        with display.suspended():
            arguments = json.dumps(request.arguments, indent=2, ensure_ascii=False)
            say(f"{request.tool} needs approval to run with:\n{arguments}\nApprove? [y/N]")
            approve, reason = (await _read_line()).strip().lower() in ("y", "yes"), ""
    else:
        approve, reason = False, "there is no terminal at which to ask."
        say(f"{request.tool} needs approval, and is denied: {reason}")
    # It may have expired while the question stood.
    with suppress(NotFound):
        await client.decide(request.call, approve, by="terminal", reason=reason)


async def _read_line() -> str:
    """On a daemon thread, so that an unanswered question does not keep the process alive."""
    loop = asyncio.get_running_loop()
    lines: asyncio.Queue[str] = asyncio.Queue()

    def read() -> None:
        loop.call_soon_threadsafe(lines.put_nowait, os.read(0, 1024).decode(errors="replace"))

    threading.Thread(target=read, daemon=True).start()
    return await lines.get()


def conclude(result: RunResult, *, as_json: bool) -> None:
    if as_json:
        print_json(result.model_dump(mode="json"))
    elif result.output:
        print(printable(result.output))
    if result.status != "completed":
        say(f"The run {_ENDINGS[result.status]} ({result.reason}): {result.message}")
        raise typer.Exit(EXIT_INCOMPLETE)


_ENDINGS = {"failed": "failed", "stopped": "was stopped", "cancelled": "was cancelled"}
