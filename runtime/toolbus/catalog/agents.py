"""The catalog of agents."""

from collections.abc import Iterable

from toolbus.bus import Bus
from toolbus.catalog.table import Table
from toolbus.core.toolset import suggest
from toolbus.errors import NotFound
from toolbus.wire.agents import AgentSpec
from toolbus.wire.base import Decoder
from toolbus.wire.topics import AGENTS


class AgentCatalog(Table[AgentSpec]):
    def __init__(self, bus: Bus) -> None:
        super().__init__(bus, AGENTS, Decoder(AgentSpec))

    async def find(self, name: str) -> AgentSpec:
        if name not in self.entries:
            await self.sync()
        if name not in self.entries:
            raise NotFound(
                f"There is no agent named {name[:200]!r}. {suggest(name, list(self.entries))} "
                "Agents are published with `toolbus agents apply APP`, or passed to Runtime."
            )
        return self.entries[name]


async def publish_agents(bus: Bus, agents: Iterable[AgentSpec]) -> dict[str, str]:
    """Returns "created", "updated" or "unchanged" for each name."""
    async with AgentCatalog(bus) as catalog:
        outcomes: dict[str, str] = {}
        changed: dict[str, AgentSpec | None] = {}
        for agent in agents:
            known = catalog.entries.get(agent.name)
            if known == agent:
                outcomes[agent.name] = "unchanged"
            else:
                outcomes[agent.name] = "updated" if known else "created"
                changed[agent.name] = agent
        await catalog.write(changed)
        return outcomes
