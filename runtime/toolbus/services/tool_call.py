"""The one path of every call: validate, check, claim, run, guard, offload, answer."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Any

from toolbus.blobs import Blobs
from toolbus.bus import Unsendable
from toolbus.errors import Blocked
from toolbus.services.deltas import ProgressStream
from toolbus.services.endings import Ending, ending_of, failure, finish, needs_finishing, unusable
from toolbus.services.holds import Hold
from toolbus.telemetry import tracing
from toolbus.tools import Context, InvalidArguments, Tool, ToolError
from toolbus.wire.inbox import Result, Step
from toolbus.wire.work import ToolCall

log = logging.getLogger(__name__)

FINISH_SECONDS = 120.0


@dataclass(frozen=True, slots=True)
class CallServer:
    resources: Any
    blobs: Blobs | None

    async def serve(
        self, tool: Tool | None, call: ToolCall, hold: Hold, progress: ProgressStream
    ) -> None:
        if tool is None:
            gone = "Not run: this tool is no longer available. Go on without it."
            await hold.report(Result, outcome="refused", content=gone)
            return
        context = Context(
            values=call.context,
            tool=tool.name,
            call_id=call.id,
            deadline=time.time() + tool.policy.timeout,
            resources=self.resources,
            resumed=call.resumption,
            on_progress=progress.add,
        )
        try:
            invoke = tool.prepare(call.arguments)
            await tool.check(call.arguments, context)
        except InvalidArguments as error:
            await _report(hold, failure("invalid", str(error)))
            return
        except Blocked as error:
            advice = "Correct the arguments, or tell the user."
            await _report(hold, failure("refused", f"The tool was not run: {error}. {advice}"))
            return
        policy = tool.policy
        if not policy.approval and tool.needs_approval(call.arguments):
            policy = policy.model_copy(update={"approval": True})
        if call.claim or policy.needs_claim:
            if not await hold.claim(policy, call.arguments):
                return
            context = replace(context, deadline=time.time() + policy.timeout)
        if ending := await self._run(tool, call, hold, invoke, context):
            try:
                await progress.flush()
            finally:
                acknowledged = _report(hold, ending)
            hold.vacate()
            try:
                await acknowledged
            except Unsendable:
                await _report(hold, unusable(tool, "What it returned is too large to be sent."))

    async def _run(
        self,
        tool: Tool,
        call: ToolCall,
        hold: Hold,
        invoke: Callable[[Context], Awaitable[object]],
        context: Context,
    ) -> Ending | None:
        """None if the aggregator no longer wants an answer."""
        clock = asyncio.get_running_loop().time
        started, if_interrupted = clock(), Ending("interrupted")
        try:
            ended = await hold.run(_attempt(tool, invoke, context), tool.policy.timeout)
            if ended == "stopped":
                return None
            duration = clock() - started
            if ended == "timeout":
                log.warning("Call %s to %s ran past its timeout", call.id, tool.name)
                return Ending("timeout", duration=duration)
            ending = Ending("crashed", "CancelledError") if ended.cancelled() else ended.result()
            if needs_finishing(tool, ending):
                # Apart from the attempt, so that a failure here cannot hide that a write happened.
                lost = unusable(tool, "Its result was lost.") if ending.outcome == "ok" else None
                if lost and tool.policy.effect != "read":
                    if_interrupted = lost
                work = finish(tool, ending, context, self.blobs, call.folder)
                ended = await hold.run(work, FINISH_SECONDS)
                ending = (
                    ended.result() if isinstance(ended, asyncio.Task) else lost or Ending("error")
                )
        except asyncio.CancelledError:
            _report(hold, if_interrupted._replace(duration=clock() - started))
            raise
        return ending._replace(duration=duration)


def _report(hold: Hold, ending: Ending) -> asyncio.Future[None]:
    if ending.calls:
        return hold.report(Step, calls=ending.calls, state=ending.content)
    fields = ending._asdict()
    del fields["calls"]
    return hold.report(Result, **fields)


async def _attempt(
    tool: Tool, invoke: Callable[[Context], Awaitable[object]], context: Context
) -> Ending:
    with tracing.tool_span(context.call_id, tool.name) as span:
        try:
            value = await invoke(context)
        except ToolError as error:
            span |= tracing.failure("tool_error")
            return failure("error", str(error).strip())
        except asyncio.CancelledError:
            span |= tracing.failure("interrupted")
            raise
        except Exception as error:
            span |= tracing.failure(type(error).__name__)
            log.exception("Call %s to %s raised", context.call_id, tool.name)
            return failure("crashed", f"{type(error).__name__}: {error}".removesuffix(": "))
    return await ending_of(tool, value)
