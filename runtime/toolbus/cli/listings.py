"""What the catalog commands do on the bus, as rows to print."""

from collections.abc import Sequence

from toolbus.bus import Bus, open_bus
from toolbus.catalog import AgentCatalog, ToolCatalog, create_deployment, publish_agents
from toolbus.cli.output import one_line
from toolbus.cli.process import existing_deployment
from toolbus.wire import topics
from toolbus.wire.agents import AgentSpec

Rows = list[dict[str, object]]


async def apply_agents(
    url: str, namespace: str, partitions: int | None, agents: Sequence[AgentSpec]
) -> Rows:
    async with open_bus(url, namespace) as bus:
        await create_deployment(bus, partitions or topics.DEFAULT_PARTITIONS)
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
        bus, existing = found.bus, found.partitions
        return [
            {
                **tool.definition.model_dump(),
                **tool.policy.model_dump(),
                "service": tool.owner,
                "topic": f"{namespace}.{tool.route.topic}",
                "summary": one_line(tool.definition.description, 60),
                "queued": await _lag(bus, tool.route.topic, topics.executor_group(tool.owner))
                if tool.route.topic in existing
                else None,
            }
            for _, tool in sorted(catalog.entries.items())
        ]


async def remove_tools(url: str, namespace: str, names: Sequence[str]) -> Rows:
    async with existing_deployment(url, namespace) as found, ToolCatalog(found.bus) as catalog:
        await catalog.remove(names)
    return [{"tool": name, "outcome": "removed"} for name in names]


async def topic_rows(url: str, namespace: str) -> Rows:
    async with existing_deployment(url, namespace) as found, ToolCatalog(found.bus) as catalog:
        groups = {
            topics.INBOX.name: topics.AGGREGATOR_GROUP,
            topics.MODEL_REQUESTS.name: topics.MODEL_WORKER_GROUP,
        } | {
            tool.route.topic: topics.executor_group(tool.owner) for tool in catalog.entries.values()
        }
        rows: Rows = []
        for topic, partitions in sorted(found.partitions.items()):
            group, spans = groups.get(topic), await found.bus.spans(topic)
            rows.append(
                {
                    "name": f"{namespace}.{topic}",
                    "partitions": partitions,
                    "records": sum(span.end - span.start for span in spans.values()),
                    "group": group and f"{namespace}.{group}",
                    "lag": group and await _lag(found.bus, topic, group),
                }
            )
        return rows


async def _lag(bus: Bus, topic: str, group: str) -> int:
    committed = await bus.committed(group)
    return sum(
        span.end - max(span.start, committed.get(partition, 0))
        for partition, span in (await bus.spans(topic)).items()
    )
