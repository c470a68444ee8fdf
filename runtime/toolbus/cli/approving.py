"""Asking the person at the terminal whether a call may run."""

import asyncio
import json
import os
import sys
import threading
from contextlib import suppress

from toolbus.cli.display import Display
from toolbus.cli.output import say
from toolbus.client import Client
from toolbus.errors import NotFound
from toolbus.wire.events import ApprovalRequested


async def ask_and_decide(client: Client, request: ApprovalRequested, display: Display) -> None:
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
