"""The catalog of agents."""

from collections.abc import Iterable
from contextlib import suppress

from toolbus.bus import Bus, Delivery, acknowledged
from toolbus.catalog.table import Table
from toolbus.core.toolset import suggest
from toolbus.errors import NotFound
from toolbus.wire.agents import AgentSpec
from toolbus.wire.base import Decoder, NewerFormat, Unreadable, encode
from toolbus.wire.signing import AcceptedKeys, Keyring
from toolbus.wire.topics import AGENTS

_KEYS = "@signing"


class AgentCatalog(Table[AgentSpec]):
    def __init__(self, bus: Bus) -> None:
        super().__init__(bus, AGENTS, Decoder(AgentSpec))
        self.accepted_keys: AcceptedKeys | None = None

    def _read_other(self, record: Delivery) -> None:
        if record.key == _KEYS:
            with suppress(Unreadable, NewerFormat):
                self.accepted_keys = Decoder[AcceptedKeys](AcceptedKeys)(record.value)

    async def announce_keys(self, keyring: Keyring) -> None:
        if keyring.ids != (self.accepted_keys.ids if self.accepted_keys else ()):
            value = encode(AcceptedKeys(ids=keyring.ids))
            await acknowledged([self._bus.send(self._partition, _KEYS, value)])
            await self.sync()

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
