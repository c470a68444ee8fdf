"""The executor: announces its tools, then validates, claims, runs and answers their calls."""

import inspect
import logging
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing
from typing import Any

from toolbus.bus import check_name
from toolbus.catalog import Deployment, ToolCatalog
from toolbus.errors import ConfigError
from toolbus.services.deltas import ProgressStream
from toolbus.services.holds import Holds
from toolbus.services.role import Role
from toolbus.services.tool_call import serve_call
from toolbus.services.work_loop import Lane, Ticket, WorkLoop
from toolbus.tools import Tool
from toolbus.wire.base import Decoder
from toolbus.wire.tools import Route, ToolEntry
from toolbus.wire.topics import INBOX, executor_group, tool_topic
from toolbus.wire.work import ToolCall

log = logging.getLogger(__name__)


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
            tool, progress = (
                by_topic[ticket.record.partition.topic],
                ProgressStream(deployment, call.id),
            )
            with holds.hold(call, ticket) as hold, closing(progress):
                await serve_call(tool, call, hold, progress, resources)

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
