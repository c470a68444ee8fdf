"""`search_tools`: the best of the tools that an agent may reach, from the live catalog."""

import asyncio
import json
from typing import TYPE_CHECKING

from toolbus.catalog import ToolCatalog
from toolbus.core.toolset import allows
from toolbus.wire.agents import AgentSpec
from toolbus.wire.ids import portable_name
from toolbus.wire.tools import ToolDefinition

if TYPE_CHECKING:
    from toolbus.search import Index

RESULTS = 5


class ToolSearch:
    def __init__(self, catalog: ToolCatalog) -> None:
        self._catalog = catalog
        self._index: Index | None = None
        self._indexed: list[ToolDefinition] = []
        self._indexing = asyncio.Lock()

    async def answer(self, agent: AgentSpec, query: str) -> tuple[str, tuple[ToolDefinition, ...]]:
        from toolbus.search import Index

        async with self._indexing:
            current = [entry.definition for entry in self._catalog.entries.values()]
            if self._index is None or current != self._indexed:
                self._index, self._indexed = await asyncio.to_thread(Index, current), current
        found = tuple(self._index.best(query, RESULTS, lambda name: allows(agent, name)))
        listed = [tool.model_dump() | {"name": portable_name(tool.name)} for tool in found]
        if not listed:
            return "No tool matches. Try other words, or tell the user that you have none.", ()
        return json.dumps(listed, ensure_ascii=False), found
