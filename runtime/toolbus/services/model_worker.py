"""The model worker: claims a request, calls the provider, and publishes the calls it makes."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, closing

from toolbus.bus import Unsendable
from toolbus.catalog import Deployment, ToolCatalog
from toolbus.core import screen
from toolbus.core.choice import choice_at, is_possible
from toolbus.core.runs import TOO_LARGE
from toolbus.errors import BusUnavailable
from toolbus.providers import Prompt, Provider, ProviderError
from toolbus.services.answers import structured_answer, without_strict_filler
from toolbus.services.deltas import TextStream
from toolbus.services.holds import Hold, Holds
from toolbus.services.models import Models
from toolbus.services.role import Role
from toolbus.services.work_loop import Lane, Ticket, WorkLoop
from toolbus.wire.agents import AgentSpec
from toolbus.wire.base import Decoder
from toolbus.wire.ids import call_id
from toolbus.wire.inbox import Plan, Published, Release, Turn, TurnFailed, Undeliverable
from toolbus.wire.text import encodable, shorten
from toolbus.wire.topics import MODEL_REQUESTS, MODEL_WORKER_GROUP
from toolbus.wire.transcript import Prefix, Reply
from toolbus.wire.work import ModelRequest, ToolCall

log = logging.getLogger(__name__)

DEFAULT_CONCURRENCY = 128


@asynccontextmanager
async def model_worker(
    deployment: Deployment,
    scripts: Mapping[str, Provider],
    *,
    concurrency: int = DEFAULT_CONCURRENCY,
    drain_seconds: float,
    warm_up: bool = True,
) -> AsyncIterator[Role]:
    async with AsyncExitStack() as stack:
        catalog = await stack.enter_async_context(ToolCatalog(deployment.bus))
        holds = await stack.enter_async_context(Holds(deployment))
        models = Models(scripts)
        stack.push_async_callback(models.close)
        if warm_up:
            await models.warm_up()
        worker = _ModelWorker(deployment, catalog, holds, models)
        lanes = {MODEL_REQUESTS.name: Lane(concurrency)}
        loop = WorkLoop[ModelRequest](
            deployment.bus, MODEL_WORKER_GROUP, lanes, Decoder(ModelRequest), worker.handle
        )
        stack.push_async_callback(loop.close, drain_seconds)
        yield loop


class _ModelWorker:
    def __init__(
        self, deployment: Deployment, catalog: ToolCatalog, holds: Holds, models: Models
    ) -> None:
        self._deployment, self._catalog = deployment, catalog
        self._holds, self._models = holds, models

    async def handle(self, request: ModelRequest, ticket: Ticket) -> None:
        model = request.agent.models[request.model]
        with self._holds.hold(request, ticket) as hold:
            if wait := self._models.wait_for(model):
                await hold.report(
                    TurnFailed,
                    reason="backing_off",
                    message=f"{model.name} is failing or limiting its rate, and is left alone.",
                    retry=True,
                    retry_after=wait,
                    tried=False,
                )
                return
            if not await hold.claim():
                return
            try:
                ended = await hold.run(self._take_turn(request, hold))
            except asyncio.CancelledError:
                hold.report(Release)
                raise
            if isinstance(ended, asyncio.Task) and not ended.cancelled():
                ended.result()

    async def _take_turn(self, request: ModelRequest, hold: Hold) -> None:
        try:
            reply, plans = await self._ask(request, hold)
        except Exception as error:
            failure = _as_provider_error(error)
            log.info("Turn %s failed: %s", request.id, failure)
            await hold.report(
                TurnFailed,
                reason=failure.reason,
                message=encodable(shorten(str(failure), 2000)),
                retry=failure.retry,
                retry_after=failure.retry_after,
            )
            return
        if any(plan.route for plan in plans):
            await self._publish(request, reply, plans)
            await hold.report(Published)

    async def _ask(self, request: ModelRequest, hold: Hold) -> tuple[Reply, tuple[Plan, ...]]:
        """Call the model, and return once its turn is in the inbox."""
        agent, catalog = request.agent, self._catalog
        prefix = request.prefix or await self._pin(agent)
        with closing(TextStream(self._deployment, request)) as text:
            prompt = _prompt(request, prefix, text.add)
            completion = await self._models.complete(prompt)
        reply, stop = completion.reply, completion.stop
        if agent.strict:
            reply = without_strict_filler(reply, prefix)
        output = correction = None
        if agent.output_schema is not None and stop == "done" and not reply.calls:
            output, correction = structured_answer(reply.text, agent.output_schema)
        if reply.calls and any(tool.name not in catalog.entries for tool in prefix.tools):
            # The worker that pinned them may be ahead of this one.
            await catalog.sync()
        plans = screen.screen(reply, stop, agent, prefix, prompt.tool_choice, catalog.entries)
        # A call may be claimed as soon as it is published, so its turn must be in first.
        await hold.report(
            Turn,
            reply=reply,
            stop=stop,
            usage=completion.usage,
            plans=plans,
            prefix=None if request.prefix else prefix,
            streamed=text.used,
            output=output,
            correction=correction,
        )
        return reply, plans

    async def _pin(self, agent: AgentSpec) -> Prefix:
        catalog = self._catalog
        if screen.unmatched(agent, catalog.entries):
            await catalog.sync()
        for wanted in screen.unmatched(agent, catalog.entries):
            if not screen.is_pattern(wanted):
                raise ProviderError(
                    "unknown_tool",
                    f"Agent {agent.name!r} lists tool {wanted!r}, which is not in the catalog. "
                    f"{screen.suggest(wanted, list(catalog.entries))} A tool is in the catalog "
                    "once an executor has served it.",
                )
            log.warning("No tool matches %r, which agent %s lists", wanted, agent.name)
        return screen.pin(agent, catalog.entries)

    async def _publish(self, request: ModelRequest, reply: Reply, plans: tuple[Plan, ...]) -> None:
        sends = {}
        for position, (asked, plan) in enumerate(zip(reply.calls, plans, strict=True)):
            if plan.route and plan.policy:
                call = ToolCall(
                    id=call_id(request.id, request.attempt, position),
                    attempt=1,
                    inbox_partition=request.inbox_partition,
                    context=request.context,
                    expires_at=time.time() + plan.policy.queue_timeout,
                    tool=plan.tool,
                    arguments=asked.arguments,
                    claim=plan.policy.needs_claim,
                )
                sends[call.id] = self._deployment.send_call(plan.route, call)
        for id, ack in sends.items():
            try:
                await ack
            except Unsendable as error:
                await self._deployment.post(Undeliverable(id=id, attempt=1, cause=str(error)))


def _prompt(request: ModelRequest, prefix: Prefix, on_text: Callable[[str], None]) -> Prompt:
    agent = request.agent
    choice = choice_at(agent, prefix, request.transcript)
    if not is_possible(choice, prefix):
        raise ProviderError(
            "unknown_tool",
            f"The tool_choice of agent {agent.name!r} leaves none of the conversation's tools to "
            "call. Name tools that the agent has and an executor has served.",
        )
    return Prompt(
        model=agent.models[request.model],
        prefix=prefix,
        transcript=request.transcript,
        stream=agent.stream,
        max_output_tokens=agent.max_output_tokens,
        tool_choice=choice,
        parallel_calls=agent.parallel_calls,
        strict=agent.strict,
        output_schema=agent.output_schema,
        on_text=on_text,
    )


def _as_provider_error(error: Exception) -> ProviderError:
    match error:
        case ProviderError():
            return error
        case Unsendable():
            return ProviderError("conversation_too_large", TOO_LARGE)
        case BusUnavailable():
            return ProviderError("connection", str(error), retry=True)
    log.error("A model call failed unexpectedly", exc_info=error)
    return ProviderError(
        "model_error",
        f"The model call failed ({type(error).__name__}: {error}). "
        "The model worker's log has the traceback.",
    )
