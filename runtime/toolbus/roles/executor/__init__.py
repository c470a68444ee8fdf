"""The executor: announces its tools, and serves their calls."""

import asyncio
import inspect
import logging
from collections import Counter
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing
from contextvars import Context, copy_context
from dataclasses import dataclass
from functools import partial
from typing import Any

from toolbus.blobs import Blobs, BusBlobs
from toolbus.bus import check_name
from toolbus.errors import ConfigError
from toolbus.namespace import Namespace, ToolCatalog
from toolbus.namespace.namespace import ensure_topics
from toolbus.roles.claims import SignalListener
from toolbus.roles.deltas import ProgressStream
from toolbus.roles.executor.calls import CallServer
from toolbus.roles.role import Role
from toolbus.roles.threads import name_task
from toolbus.roles.work_loop import OpenRecord, TopicQueue, WorkLoop
from toolbus.telemetry import metrics
from toolbus.tools import Tool, Toolkit
from toolbus.tools.base import topic_of
from toolbus.tools.loops import APP_LOOP, entered_on, on_loop
from toolbus.wire.base import Decoder
from toolbus.wire.tools import Route, ToolEntry
from toolbus.wire.topics import BLOBS, INBOX, executor_group
from toolbus.wire.work import ToolCall

log = logging.getLogger(__name__)


@asynccontextmanager
async def executor(
    namespace: Namespace,
    tools: Sequence[Tool | Toolkit],
    *,
    service: str,
    lifespan: Callable[[], Any] | None = None,
    blobs: Blobs | None = None,
    drain_seconds: float,
) -> AsyncIterator[Role]:
    bus = namespace.bus
    check_name("service name", service)
    plain = [tool for tool in tools if isinstance(tool, Tool)]
    async with AsyncExitStack() as stack:
        async with ToolCatalog(bus) as catalog:
            catalog.check_free(service, [tool.name for tool in plain])
            # A service that cannot start must not put its tools in front of a model.
            resources = await _enter_lifespan(stack, lifespan)
            served = ServedTools(namespace, service, await _create_topics(namespace, tools))
            await catalog.announce(service, [served.add(tool, tool) for tool in plain])
        for kit in tools:
            if isinstance(kit, Toolkit):
                serving = partial(kit.serve, partial(served.replace, kit))
                await stack.enter_async_context(entered_on(APP_LOOP.get(), serving))
        signals = await stack.enter_async_context(SignalListener(namespace))
        server, in_flight = CallServer(resources, blobs, BusBlobs(namespace, BLOBS)), Counter[str]()
        queues = {
            topic_of(each).name: TopicQueue(each.concurrency, getattr(each, "rate_limit", None))
            for each in tools
        }

        async def handle(call: ToolCall, entry: OpenRecord) -> None:
            tool = served.tools.get((entry.record.partition.topic, call.tool))
            progress = ProgressStream(namespace, call.id)
            name = tool.name if tool else metrics.OTHER
            name_task(f"Tool {name}, in call {call.id},")
            in_flight[name] += 1
            try:
                with signals.claim_for(call, entry) as claim, closing(progress):
                    await server.serve(tool, call, claim, progress)
            finally:
                if entry.stopping:
                    entry.stopping.add_done_callback(lambda _: in_flight.subtract([name]))
                else:
                    in_flight[name] -= 1

        async def gauge() -> None:
            for _, name in served.tools:
                metrics.TOOL_IN_FLIGHT.labels(metrics.bounded(name)).set(in_flight[name])

        stack.enter_context(metrics.gauging(gauge))
        loop = WorkLoop[ToolCall](
            bus,
            executor_group(service),
            queues,
            Decoder(ToolCall),
            handle,
            signals.earliest_bus_time,
        )
        stack.push_async_callback(loop.close, drain_seconds)
        yield _Executor(loop, served)


@dataclass(frozen=True, slots=True)
class _Executor(Role):
    loop: WorkLoop[ToolCall]
    served: "ServedTools"

    def problem(self) -> str | None:
        return self.loop.problem()

    def failure(self) -> str | None:
        return self.loop.failure()

    def longest_stall(self) -> float:
        timeouts = (tool.policy.timeout for tool in self.served.tools.values())
        return max(timeouts, default=self.loop.longest_stall())


class ServedTools:
    """The tools that this process serves, by topic and name."""

    def __init__(self, namespace: Namespace, service: str, partitions: dict[str, int]) -> None:
        self.tools: dict[tuple[str, str], Tool] = {}
        self._bus, self._service, self._partitions = namespace.bus, service, partitions
        self._refreshing = asyncio.Lock()
        self._loop = asyncio.get_running_loop()

    def add(self, tool: Tool, source: Tool | Toolkit) -> ToolEntry:
        topic = topic_of(source).name
        self.tools[topic, tool.name] = tool
        return ToolEntry(
            owner=self._service,
            definition=tool.definition,
            policy=tool.policy,
            route=Route(topic=topic, partitions=self._partitions[topic]),
            gated=tool.is_gated,
            polling=tool.polling,
        )

    async def replace(self, kit: Toolkit, tools: Sequence[Tool]) -> None:
        """A toolkit calls this on the app loop."""
        await on_loop(self._loop, partial(self._refresh_tools, kit, tools))

    async def _refresh_tools(self, kit: Toolkit, tools: Sequence[Tool]) -> None:
        topic = topic_of(kit).name
        async with self._refreshing, ToolCatalog(self._bus) as catalog:
            self.tools = {key: tool for key, tool in self.tools.items() if key[0] != topic}
            taken, entries = {name for _, name in self.tools}, {}
            for tool in tools:
                known = catalog.entries.get(tool.name)
                if tool.name in taken or (known and known.owner != self._service):
                    log.error("%s leaves out %s: another tool has that name", kit.name, tool.name)
                else:
                    entries[tool.name] = self.add(tool, kit)
                    taken.add(tool.name)
            await catalog.announce(self._service, list(entries.values()))
            await catalog.remove(
                [
                    name
                    for name, entry in catalog.entries.items()
                    if (entry.owner, entry.route.topic) == (self._service, topic)
                    and name not in entries
                ]
            )


async def _enter_lifespan(stack: AsyncExitStack, lifespan: Callable[[], Any] | None) -> Any:
    if lifespan is None:
        return None
    entering = entered_on(APP_LOOP.get(), partial(_running_lifespan, lifespan))
    resources, variables = await stack.enter_async_context(entering)
    # Tools see the context variables that the lifespan has set, though it runs in another task.
    for variable, value in variables.items():
        variable.set(value)
    return resources


@asynccontextmanager
async def _running_lifespan(lifespan: Callable[[], Any]) -> AsyncIterator[tuple[Any, Context]]:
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
    try:
        yield resources, copy_context()
    finally:
        # The lifespan is told of no error, so that the code after its `yield` always runs.
        await manager.__aexit__(None, None, None)


async def _create_topics(namespace: Namespace, tools: Sequence[Tool | Toolkit]) -> dict[str, int]:
    topics = list(map(topic_of, tools))
    counts = await ensure_topics(
        namespace.bus, topics, namespace.partitions[INBOX.name], may_create=namespace.may_create
    )
    for topic in topics:
        if topic.partitions not in (None, counts[topic.name]):
            log.warning(
                "Topic %s keeps its %d partitions. To get %d, grow it with Kafka's tools.",
                topic.name,
                counts[topic.name],
                topic.partitions,
            )
    return counts
