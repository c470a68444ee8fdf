"""What an executor does with each call: validate, check, claim, run, guard, offload and answer."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from toolbus.blobs import Blobs, BusBlobs
from toolbus.blobs.results import MAX_BLOB_BYTES
from toolbus.bus import Unsendable
from toolbus.errors import Blocked, BusUnavailable
from toolbus.fold.texts import TOOL_GONE, TOOL_PAUSED, preview
from toolbus.namespace import ToolCatalog
from toolbus.roles.claims import WorkerClaim
from toolbus.roles.deltas import ProgressStream
from toolbus.roles.executor import outputs
from toolbus.roles.executor.outputs import ToolOutput
from toolbus.telemetry import tracing
from toolbus.tools import Context, InvalidArguments, Tool, ToolError
from toolbus.tools.loops import on_app_loop
from toolbus.wire.ids import blob_reference, run_of
from toolbus.wire.inbox import Outcome, OutsideResult, Release, Result, StepReport
from toolbus.wire.text import within_limit
from toolbus.wire.tools import MAX_RESULT_BYTES, ToolPolicy
from toolbus.wire.versions import serves, version_of
from toolbus.wire.work import ToolCall

log = logging.getLogger(__name__)

FINISH_SECONDS = 120.0

Invoke = Callable[[Context], Awaitable[object]]


@dataclass(frozen=True, slots=True)
class CallServer:
    resources: Any
    blobs: Blobs | None
    on_bus: BusBlobs
    catalog: ToolCatalog

    async def serve(
        self, tool: Tool | None, call: ToolCall, claim: WorkerClaim, progress: ProgressStream
    ) -> None:
        switched = self.catalog.switches.get(call.tool)
        # A pause has answered the calls that were queued then, and they still lie in the topic.
        if not await claim.is_wanted(doubtful_until=switched.at if switched else None):
            return
        if call.version and not (tool and serves(tool.definition, call.version)):
            await claim.report(Release, is_misrouted=True)
        elif tool is None:
            await claim.report(Result, outcome="refused", content=TOOL_GONE)
        else:
            claim.version = version_of(tool.definition).id
            await self._serve(tool, call, claim, progress)

    async def _is_paused(self, tool: Tool) -> bool:
        """The catalog may have missed a resume, so a pause is read again before it is believed."""
        if self.catalog.pause_of(tool.name):
            with suppress(BusUnavailable):
                await self.catalog.sync()
        return bool(self.catalog.pause_of(tool.name))

    async def _serve(
        self, tool: Tool, call: ToolCall, claim: WorkerClaim, progress: ProgressStream
    ) -> None:
        context = Context(
            values=call.context,
            tool=tool.name,
            call_id=call.id,
            run=run_of(call.id),
            conversation=call.conversation or "",
            approved_by=call.approved_by,
            deadline=time.time() + tool.policy.timeout,
            resources=self.resources,
            resumed=call.resumption,
            on_progress=progress.add,
        )
        if call.job_result:
            await self._guard_job_result(tool, call, call.job_result, claim, context)
            return
        try:
            # Nothing is claimed while the app loop is blocked, since this has to pass through it.
            invoke, policy = await on_app_loop(partial(_admit, tool, call, context))
        except InvalidArguments as error:
            await _report(claim, outputs.message_output("invalid", str(error)))
            return
        except Blocked as error:
            next_step = "Correct the arguments, or tell the user."
            await _report(
                claim,
                outputs.message_output("refused", f"The tool was not run: {error}. {next_step}"),
            )
            return
        needs_claim = call.claim or policy.needs_claim
        if needs_claim and not await claim.request(policy, call.arguments):
            return
        # Nobody claims a read, and an aggregator that is behind may not have reached the pause.
        if await self._is_paused(tool):
            await claim.report(Result, outcome="refused", content=TOOL_PAUSED, is_paused=True)
            return
        context = replace(context, deadline=time.time() + policy.timeout)
        if output := await self._run(tool, call, claim, invoke, context):
            try:
                await progress.flush()
            finally:
                acknowledged = _report(claim, output)
            claim.free_slot()
            try:
                await acknowledged
            except Unsendable:
                await _report(
                    claim, outputs.unusable(tool, "What it returned is too large to be sent.")
                )

    async def _guard_job_result(
        self,
        tool: Tool,
        call: ToolCall,
        result: OutsideResult,
        claim: WorkerClaim,
        context: Context,
    ) -> None:
        """The tool does not run. The claim only keeps other executors from answering a write."""
        if call.claim and not await claim.request(None, call.arguments):
            return
        outcome: Outcome = "error" if result.is_error else "ok"
        output = ToolOutput(outcome, result.content, result.attachments)
        work = self._guard_and_offload(tool, call, claim, output, context)
        ended = await claim.run(work, FINISH_SECONDS, timed=False)
        if ended != "stopped":
            await _report(claim, ToolOutput("timeout") if ended == "timeout" else ended.result())

    async def _run(
        self, tool: Tool, call: ToolCall, claim: WorkerClaim, invoke: Invoke, context: Context
    ) -> ToolOutput | None:
        """Run the tool. None means that the aggregator no longer wants an answer."""
        # uvloop's clock counts whole milliseconds, and many calls take less than one.
        clock = time.perf_counter
        started, if_interrupted = clock(), ToolOutput("interrupted")
        try:
            ended = await claim.run(
                _attempt_on_its_loop(tool, invoke, context), tool.policy.timeout
            )
            if ended == "stopped":
                return None
            duration = clock() - started
            if ended == "timeout":
                log.warning("Call %s to %s ran past its timeout", call.id, tool.name)
                return ToolOutput("timeout", duration=duration)
            output = (
                ToolOutput("crashed", "CancelledError") if ended.cancelled() else ended.result()
            )
            if output.job:
                limit = {"offload_above": self._offload_above(tool, call)}
                output = output._replace(job=output.job.model_copy(update=limit))
            if outputs.needs_guard_or_offload(tool, output):
                # This runs apart from the tool, so that a failure here cannot hide that a write
                # happened.
                lost = (
                    outputs.unusable(tool, "Its result was lost.")
                    if output.outcome == "ok"
                    else None
                )
                if lost and tool.policy.effect != "read":
                    if_interrupted = lost
                work = self._guard_and_offload(tool, call, claim, output, context)
                ended = await claim.run(work, FINISH_SECONDS, timed=False)
                output = (
                    ended.result()
                    if isinstance(ended, asyncio.Task)
                    else lost or ToolOutput("error")
                )
        except asyncio.CancelledError:
            _report(claim, if_interrupted._replace(duration=clock() - started))
            raise
        return output._replace(duration=duration)

    def _offload_above(self, tool: Tool, call: ToolCall) -> int:
        """With no store, a result reaches the model whole where it can, unless its tool objects."""
        has_store = self.blobs and call.folder
        return tool.offload_above if has_store or tool.sets_offload_above else MAX_RESULT_BYTES

    async def _guard_and_offload(
        self, tool: Tool, call: ToolCall, claim: WorkerClaim, output: ToolOutput, context: Context
    ) -> ToolOutput:
        output = await outputs.guard(tool, output, context)
        store, limit = self.blobs if call.folder else None, self._offload_above(tool, call)
        folder = call.folder if store else call.bus_folder
        if not (folder and output.outcome == "ok" and (output.whole_bytes or 0) > limit):
            return output._replace(content=within_limit(output.content))
        data = within_limit(output.content, MAX_BLOB_BYTES).encode()
        try:
            if store:
                reference = await store.put(folder, data)
            else:
                await self.on_bus.put(
                    folder, reference := blob_reference(data, claim.bus_time), data
                )
        except Exception as error:
            log.error("Cannot store the result of call %s, so it is cut: %s", call.id, error)
            cause = f"{'the blob store' if store else 'the bus'} has failed to keep it"
            return output._replace(content=within_limit(output.content, limit, cause))
        return output._replace(content=preview(data, reference), folder=folder)


async def _admit(tool: Tool, call: ToolCall, context: Context) -> tuple[Invoke, ToolPolicy]:
    """Runs the tool's validators, checks and approval rule, which are the user's code."""
    invoke, policy = tool.prepare(call.arguments), tool.policy
    await tool.check(call.arguments, context)
    if not policy.approval and tool.needs_approval(call.arguments):
        policy = policy.model_copy(update={"approval": True})
    return invoke, policy


def _report(claim: WorkerClaim, output: ToolOutput) -> asyncio.Future[None]:
    if output.calls:
        return claim.report(StepReport, calls=output.calls, state=output.content)
    fields = output._asdict()
    del fields["calls"]
    return claim.report(Result, **fields)


async def _attempt_on_its_loop(tool: Tool, invoke: Invoke, context: Context) -> ToolOutput:
    """An async tool's result is rendered on the app loop too, where nothing can be changing it."""
    attempt = partial(_attempt, tool, invoke, context)
    return await (attempt() if tool.is_sync else on_app_loop(attempt))


async def _attempt(tool: Tool, invoke: Invoke, context: Context) -> ToolOutput:
    with tracing.tool_span(context.call_id, tool.definition) as span:
        try:
            value = await invoke(context)
        except ToolError as error:
            span |= tracing.failure("tool_error")
            return outputs.message_output("error", str(error).strip())
        except asyncio.CancelledError:
            span |= tracing.failure("interrupted")
            raise
        except Exception as error:
            span |= tracing.failure(type(error).__name__)
            log.exception("Call %s to %s raised", context.call_id, tool.name)
            cause = f"{type(error).__name__}: {error}".removesuffix(": ")
            return outputs.message_output("crashed", cause)
    return await outputs.output_of(tool, value)
