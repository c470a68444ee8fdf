"""The executor: announces its tools, then validates, claims, runs and answers their calls."""

import asyncio
import inspect
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from toolbus.bus import check_name
from toolbus.catalog import Deployment, ToolCatalog
from toolbus.errors import ConfigError
from toolbus.services.holds import Hold, Holds
from toolbus.services.role import Role
from toolbus.services.work_loop import Lane, Ticket, WorkLoop
from toolbus.tools import Context, InvalidArguments, Tool, ToolError, render_result
from toolbus.wire.base import Decoder
from toolbus.wire.inbox import Outcome, Result
from toolbus.wire.text import encodable, shorten
from toolbus.wire.tools import Route, ToolEntry
from toolbus.wire.topics import INBOX, executor_group, tool_topic
from toolbus.wire.work import ToolCall

log = logging.getLogger(__name__)

MAX_ERROR_CHARS = 10_000


@asynccontextmanager
async def executor(
    deployment: Deployment,
    tools: Sequence[Tool],
    *,
    service: str,
    lifespan: Callable[[], Any] | None = None,
    drain_seconds: float,
) -> AsyncIterator[Role]:
    bus = deployment.bus
    check_name("service name", service)
    async with AsyncExitStack() as stack:
        async with ToolCatalog(bus) as catalog:
            catalog.check_free(service, [tool.name for tool in tools])
            # A service that cannot start must not put its tools in front of a model.
            resources = await _enter_lifespan(stack, lifespan)
            entries = await _create_topics(deployment, service, tools)
            await catalog.announce(service, entries)
        holds = await stack.enter_async_context(Holds(deployment))
        by_topic = {entry.route.topic: tool for entry, tool in zip(entries, tools, strict=True)}
        lanes = {topic: Lane(tool.concurrency, tool.rate_limit) for topic, tool in by_topic.items()}

        async def handle(call: ToolCall, ticket: Ticket) -> None:
            with holds.hold(call, ticket) as hold:
                await _serve(by_topic[ticket.record.partition.topic], call, hold, resources)

        loop = WorkLoop[ToolCall](bus, executor_group(service), lanes, Decoder(ToolCall), handle)
        stack.push_async_callback(loop.close, drain_seconds)
        yield loop


async def _enter_lifespan(stack: AsyncExitStack, lifespan: Callable[[], Any] | None) -> Any:
    if lifespan is None:
        return None
    if inspect.isasyncgenfunction(lifespan):
        lifespan = asynccontextmanager(lifespan)
    try:
        manager = lifespan()
        resources = await manager.__aenter__()
    except Exception as error:
        raise ConfigError(
            f"The app's lifespan failed to start ({type(error).__name__}: {error}). It must be an "
            "async function without arguments that yields once."
        ) from error
    # Told of no error, so that the code after its `yield` always runs.
    stack.push_async_callback(manager.__aexit__, None, None, None)
    return resources


async def _create_topics(
    deployment: Deployment, service: str, tools: Sequence[Tool]
) -> list[ToolEntry]:
    topics = [tool_topic(tool.name, tool.partitions) for tool in tools]
    counts = await deployment.bus.create(topics, deployment.partitions[INBOX.name])
    for topic in topics:
        if topic.partitions not in (None, counts[topic.name]):
            log.warning(
                "Topic %s keeps its %d partitions. To get %d, grow it with Kafka's tools.",
                topic.name,
                counts[topic.name],
                topic.partitions,
            )
    return [
        ToolEntry(
            owner=service,
            definition=tool.definition,
            policy=tool.policy,
            route=Route(topic=topic.name, partitions=counts[topic.name]),
        )
        for tool, topic in zip(tools, topics, strict=True)
    ]


async def _serve(tool: Tool, call: ToolCall, hold: Hold, resources: Any) -> None:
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
    outcome: Outcome
    if ended == "timeout":
        log.warning("Call %s to %s ran past its timeout", call.id, tool.name)
        outcome, content = "timeout", ""
    else:
        outcome, content = ("crashed", "CancelledError") if ended.cancelled() else ended.result()
    await hold.report(Result, outcome=outcome, content=content, duration=clock() - started)


async def _attempt(
    tool: Tool, invoke: Callable[[Context], Awaitable[object]], context: Context
) -> tuple[Outcome, str]:
    try:
        value = await invoke(context)
    except ToolError as error:
        return "error", encodable(shorten(str(error).strip(), MAX_ERROR_CHARS))
    except Exception as error:
        log.exception("Call %s to %s raised", context.call_id, tool.name)
        described = f"{type(error).__name__}: {error}".removesuffix(": ")
        return "crashed", encodable(shorten(described, MAX_ERROR_CHARS))
    try:
        return "ok", render_result(value)
    except ValueError as error:
        log.error("The result of call %s to %s is unusable: %s", context.call_id, tool.name, error)
        problem = f"The tool ran. {encodable(str(error))}"
        if tool.policy.effect == "read":
            return "error", f"{problem} Try another tool, or tell the user."
        return "ok", f"{problem} The action did take effect, so do not repeat it."
