"""What the catalog commands do on the bus, as rows to print."""

from collections.abc import Sequence

from toolbus.bus import open_bus
from toolbus.catalog import AgentCatalog, ToolCatalog, create_deployment, publish_agents
from toolbus.catalog.health import ROLE_QUEUES, health_of, queue_of
from toolbus.cli.output import one_line
from toolbus.cli.process import existing_deployment
from toolbus.wire import topics
from toolbus.wire.agents import AgentSpec

Rows = list[dict[str, object]]


async def apply_agents(
    url: str, namespace: str, partitions: int | None, may_create: bool, agents: Sequence[AgentSpec]
) -> Rows:
    async with open_bus(url, namespace) as bus:
        await create_deployment(bus, partitions or topics.DEFAULT_PARTITIONS, may_create=may_create)
        outcomes = await publish_agents(bus, agents)
    return [{"agent": name, "outcome": outcome} for name, outcome in outcomes.items()]


async def agent_rows(url: str, namespace: str) -> Rows:
    async with existing_deployment(url, namespace) as found, AgentCatalog(found.bus) as catalog:
        agents = sorted(catalog.entries.items())
    return [
        agent.model_dump(mode="json", exclude={"v", "kind"}) | {"model": agent.model.name}
        for _, agent in agents
    ]


async def tool_rows(url: str, namespace: str) -> Rows:
    async with existing_deployment(url, namespace) as found, ToolCatalog(found.bus) as catalog:
        health = await health_of(found.bus, map(queue_of, catalog.entries.values()))
    return [
        {
            **tool.definition.model_dump(),
            **tool.policy.model_dump(),
            "service": tool.owner,
            "topic": f"{namespace}.{tool.route.topic}",
            "summary": one_line(tool.definition.description, 60),
            **dict(
                zip(("queued", "replicas"), health.get(queue_of(tool), (None, None)), strict=True)
            ),
        }
        for _, tool in sorted(catalog.entries.items())
    ]


async def remove_tools(url: str, namespace: str, names: Sequence[str]) -> Rows:
    async with existing_deployment(url, namespace) as found, ToolCatalog(found.bus) as catalog:
        await catalog.remove(names)
    return [{"tool": name, "outcome": "removed"} for name in names]


async def topic_rows(url: str, namespace: str) -> Rows:
    async with existing_deployment(url, namespace) as found, ToolCatalog(found.bus) as catalog:
        queues = [*ROLE_QUEUES.values(), *map(queue_of, catalog.entries.values())]
        health = await health_of(found.bus, queues)
        read = {
            queue.topic: (f"{namespace}.{queue.group}", each.lag) for queue, each in health.items()
        }
        rows: Rows = []
        for topic, partitions in sorted(found.partitions.items()):
            (group, lag), spans = read.get(topic, (None, None)), await found.bus.spans(topic)
            rows.append(
                {
                    "name": f"{namespace}.{topic}",
                    "partitions": partitions,
                    "records": sum(span.end - span.start for span in spans.values()),
                    "group": group,
                    "lag": lag,
                }
            )
        return rows
