"""The one path of every call: validate, claim, run, answer."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from toolbus.services.deltas import ProgressStream
from toolbus.services.holds import Hold
from toolbus.tools import (
    Context,
    InvalidArguments,
    Tool,
    ToolError,
    render_result,
    take_attachments,
)
from toolbus.wire.attachments import Attachment
from toolbus.wire.inbox import Outcome, Result
from toolbus.wire.text import encodable, shorten
from toolbus.wire.work import ToolCall

log = logging.getLogger(__name__)

MAX_ERROR_CHARS = 10_000


class _Ending(NamedTuple):
    outcome: Outcome
    content: str = ""
    attachments: tuple[Attachment, ...] = ()


async def serve_call(
    tool: Tool, call: ToolCall, hold: Hold, progress: ProgressStream, resources: Any
) -> None:
    try:
        invoke = tool.prepare(call.arguments)
    except InvalidArguments as error:
        await hold.report(Result, outcome="invalid", content=encodable(str(error)))
        return
    policy = tool.policy
    if not policy.approval and tool.needs_approval(call.arguments):
        policy = policy.model_copy(update={"approval": True})
    if (call.claim or policy.needs_claim) and not await hold.claim(policy, call.arguments):
        return
    context = Context(
        values=call.context,
        call_id=call.id,
        deadline=time.time() + policy.timeout,
        resources=resources,
        on_progress=progress.add,
    )
    clock = asyncio.get_running_loop().time
    started = clock()
    try:
        ended = await hold.run(_attempt(tool, invoke, context), policy.timeout)
    except asyncio.CancelledError:
        hold.report(Result, outcome="interrupted", duration=clock() - started)
        raise
    if ended == "stopped":
        return
    duration = clock() - started
    if ended == "timeout":
        log.warning("Call %s to %s ran past its timeout", call.id, tool.name)
        ending = _Ending("timeout")
    else:
        ending = _Ending("crashed", "CancelledError") if ended.cancelled() else ended.result()
    try:
        await progress.flush()
    finally:
        acknowledged = hold.report(Result, **ending._asdict(), duration=duration)
    await acknowledged


async def _attempt(
    tool: Tool, invoke: Callable[[Context], Awaitable[object]], context: Context
) -> _Ending:
    try:
        value = await invoke(context)
    except ToolError as error:
        return _Ending("error", encodable(shorten(str(error).strip(), MAX_ERROR_CHARS)))
    except Exception as error:
        log.exception("Call %s to %s raised", context.call_id, tool.name)
        described = f"{type(error).__name__}: {error}".removesuffix(": ")
        return _Ending("crashed", encodable(shorten(described, MAX_ERROR_CHARS)))
    try:
        value, attachments = take_attachments(value)
        return _Ending("ok", render_result(value), attachments)
    except ValueError as error:
        log.error("The result of call %s to %s is unusable: %s", context.call_id, tool.name, error)
        problem = f"The tool ran. {encodable(str(error))}"
        if tool.policy.effect == "read":
            return _Ending("error", f"{problem} Try another tool, or tell the user.")
        return _Ending("ok", f"{problem} The action did take effect, so do not repeat it.")
