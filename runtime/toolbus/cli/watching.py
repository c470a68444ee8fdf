"""Following one run from the command line, to its result and exit code."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING

import typer

from toolbus.cli.approving import ask_and_decide
from toolbus.cli.display import OPEN, Display, open_display
from toolbus.cli.output import EXIT_INCOMPLETE, print_json, say
from toolbus.client import Client, RunHandle
from toolbus.core.view import RunView
from toolbus.wire.events import ApprovalRequested, Event, TurnStarted
from toolbus.wire.reports import RunResult
from toolbus.wire.text import printable

if TYPE_CHECKING:
    from toolbus.app import App

Begin = Callable[[Client], Awaitable[RunHandle]]

HINT_SECONDS = 10.0
CANCEL_SECONDS = 3.0


async def run_here(
    app: "App", bus: str, namespace: str, blobs: str | None, begin: Begin
) -> RunResult:
    from toolbus.local import runtime_of

    async with runtime_of(app, bus, namespace, blobs) as client:
        handle = await begin(client)
        with open_display() as display:
            try:
                async for event in handle.events():
                    display.show(event)
                    if isinstance(event, ApprovalRequested):
                        await ask_and_decide(client, event, display)
            except asyncio.CancelledError:
                await _cancel(handle, display)
                raise
        return await handle.result()


async def _cancel(handle: RunHandle, display: Display) -> None:
    """Shows how the open calls ended, because a write among them may have happened."""
    say("\nCancelling the run.")
    with suppress(TimeoutError):
        async with asyncio.timeout(CANCEL_SECONDS):
            await handle.cancel()
            async for event in handle.events():
                display.show(event)


async def run_there(bus: str, namespace: str, begin: Begin) -> RunResult:
    async with Client(bus, namespace=namespace) as client:
        handle = await begin(client)
        say(f"Submitted run {handle.id}")
        later = asyncio.get_running_loop().call_later
        hint = later(HINT_SECONDS, say, "No aggregator has taken up the run yet. Is one running?")
        try:
            with open_display() as display:
                async for event in handle.events():
                    display.show(event)
                    hint.cancel()
                    if not event.seq:
                        continue
                    if isinstance(event, ApprovalRequested):
                        say(f"{event.tool} waits for `toolbus approvals approve {event.call}`")
                    if text := hint_after(event, display.view):
                        hint = later(HINT_SECONDS, say, text)
        except asyncio.CancelledError:
            say(f"The run goes on. `toolbus runs cancel {handle.id}` stops it.")
            raise
        finally:
            hint.cancel()
        return await handle.result()


def hint_after(event: Event, view: RunView) -> str | None:
    """What to say if nothing follows this event for a while."""
    open_calls = [call for call in view.calls.values() if call.status in OPEN]
    if queued := sorted({call.tool for call in open_calls if call.status == "queued"}):
        return f"No executor has taken up {', '.join(queued)} yet. See `toolbus tools list`."
    if open_calls or isinstance(event, TurnStarted):
        return None
    earlier = "" if view.turns else ", or for an earlier run of the conversation"
    return f"Still waiting for a model worker{earlier}."


def conclude(result: RunResult, *, as_json: bool) -> None:
    if as_json:
        print_json(result.model_dump(mode="json"))
    elif isinstance(result.output, dict):
        print_json(result.output)
    elif result.output:
        print(printable(result.output))
    if result.status != "completed":
        say(f"The run {_ENDINGS[result.status]} ({result.reason}): {result.message}")
        raise typer.Exit(EXIT_INCOMPLETE)


_ENDINGS = {"failed": "failed", "stopped": "was stopped", "cancelled": "was cancelled"}
