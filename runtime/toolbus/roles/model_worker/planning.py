"""`search_tools`: the best of the tools that an agent may reach, from the live catalog."""

import asyncio
import json
import logging
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from toolbus.agent import toolset
from toolbus.agent.toolset import allows, matches
from toolbus.blobs import Blobs
from toolbus.blobs.reading import read_result
from toolbus.namespace import AgentCatalog, ToolCatalog
from toolbus.providers import ProviderError
from toolbus.roles.model_worker.agent_code import AgentCode
from toolbus.roles.model_worker.screening import UNANSWERED, Screen
from toolbus.tools import InvalidArguments, ToolError
from toolbus.tools.schema import InputSchema
from toolbus.wire import text
from toolbus.wire.agents import AgentSpec
from toolbus.wire.base import JsonObject
from toolbus.wire.ids import portable_name
from toolbus.wire.inbox import Plan
from toolbus.wire.tools import (
    AGENT_INPUT,
    CALL_TOOL,
    READ_RESULT,
    RUN_CODE,
    SEARCH_TOOLS,
    ToolDefinition,
    ToolEntry,
)
from toolbus.wire.transcript import ModelCall, Prefix
from toolbus.wire.work import AgentJob

log = logging.getLogger(__name__)

_AGENT_INPUT = InputSchema(AGENT_INPUT)
_SCHEMAS = {
    tool.name: InputSchema(tool.input_schema) for tool in (CALL_TOOL, READ_RESULT, SEARCH_TOOLS)
}


class Planner:
    def __init__(self, tools: ToolCatalog, agents: AgentCatalog, blobs: Blobs | None) -> None:
        self._tools, self._agents, self._blobs = tools, agents, blobs
        self._search = ToolSearch(tools)
        self._pinned: dict[str, tuple[int, AgentSpec, Prefix]] = {}

    async def _sync(self) -> None:
        await self._tools.sync()
        await self._agents.sync()

    async def pin(self, agent: AgentSpec) -> Prefix:
        """Remembered, as it looks at every tool in the catalog."""
        if (known := self._pinned.get(agent.name)) and known[:2] == (self._version, agent):
            return known[2]
        tools, agents = self._tools.entries, self._agents.entries
        if missing := toolset.unmatched(agent, tools, agents):
            await self._sync()
            for wanted in toolset.unmatched(agent, tools, agents):
                if not toolset.is_pattern(wanted):
                    raise ProviderError("unknown_tool", _unknown(agent, wanted, list(tools)))
                log.warning("No tool matches %r, which agent %s lists", wanted, agent.name)
        prefix = pin(agent, tools, agents, has_blobs=self._blobs is not None)
        if not missing and agent.name in agents:
            self._pinned[agent.name] = (self._version, agent, prefix)
        return prefix

    @property
    def _version(self) -> int:
        return self._tools.changes + self._agents.changes

    async def screen(self, agent: AgentSpec, prefix: Prefix) -> Screen:
        tools, agents = self._tools.entries, self._agents.entries
        names = {tool.name for tool in prefix.tools}.difference(tools, agents, prefix.built_in)
        if names or agent.tool_search:
            # The worker that pinned or found them may be ahead of this one.
            await self._sync()
        return Screen(agent, prefix, tools, agents)

    async def settle(
        self, job: AgentJob, code: AgentCode, calls: Sequence[ModelCall], plans: Sequence[Plan]
    ) -> tuple[Plan, ...]:
        """Apply the agent's code to the screened calls, and answer those to built-in tools."""
        settled = []
        for call, plan in zip(calls, plans, strict=True):
            plan = await code.vet(plan, plan.arguments_or(call.arguments))
            if plan.agent or plan.answer == UNANSWERED:
                plan = await self._serve(job, plan, plan.arguments_or(call.arguments))
            settled.append(plan)
        return tuple(settled)

    async def _serve(self, job: AgentJob, plan: Plan, arguments: JsonObject) -> Plan:
        try:
            (_AGENT_INPUT if plan.agent else _SCHEMAS[plan.tool]).check(arguments)
            if plan.agent:
                return plan
            if plan.tool == READ_RESULT.name:
                return plan.model_copy(update={"answer": await self._read(job.folder, arguments)})
            if plan.tool == CALL_TOOL.name:
                raise ToolError("Not run: name the tool that you found, and not call_tool.")
            answer, found = await self._search.answer(job.agent, arguments["query"])
            return plan.model_copy(update={"answer": answer, "found": found})
        except InvalidArguments as error:
            return Plan(tool=plan.tool, answer=str(error), refusal="invalid_arguments")
        except ToolError as error:
            return Plan(tool=plan.tool, answer=str(error), refusal="tool_error")

    async def _read(self, folder: str, arguments: JsonObject) -> str:
        try:
            if self._blobs:
                return await read_result(self._blobs, folder, **arguments)
            log.error("read_result was called, but this model worker has no --blobs")
        except FileNotFoundError:
            raise ToolError(
                "This conversation has no such result. Copy the reference exactly, or call the "
                "tool again."
            ) from None
        except Exception as error:
            log.error("Cannot read from the blob store: %s", error)
        raise ToolError("Stored results cannot be read now. Ask the tool for less instead.")


def _unknown(agent: AgentSpec, wanted: str, known: list[str]) -> str:
    if wanted in agent.agents:
        return f"Agent {agent.name!r} calls agent {wanted!r}. Publish that one too."
    if wanted == RUN_CODE:
        return "Nothing serves run_code. Start `toolbus executor toolbus.toolkits.code`."
    return (
        f"Agent {agent.name!r} lists tool {wanted!r}, which is not in the catalog. "
        f"{text.suggest(wanted, known)} A tool is in the catalog once an executor has served it."
    )


if TYPE_CHECKING:
    from toolbus.tools.search import SearchIndex

RESULTS = 5


class ToolSearch:
    def __init__(self, catalog: ToolCatalog) -> None:
        self._catalog = catalog
        self._index: SearchIndex | None = None
        self._indexed: list[ToolDefinition] = []
        self._indexing = asyncio.Lock()

    async def answer(self, agent: AgentSpec, query: str) -> tuple[str, tuple[ToolDefinition, ...]]:
        from toolbus.tools.search import SearchIndex

        async with self._indexing:
            current = [entry.definition for entry in self._catalog.entries.values()]
            if self._index is None or current != self._indexed:
                self._index, self._indexed = await asyncio.to_thread(SearchIndex, current), current
        found = tuple(self._index.best(query, RESULTS, lambda name: allows(agent, name)))
        listed = [tool.model_dump() | {"name": portable_name(tool.name)} for tool in found]
        if not listed:
            return "No tool matches. Try other words, or tell the user that you have none.", ()
        return json.dumps(listed, ensure_ascii=False), found


def pin(
    agent: AgentSpec,
    tools: Mapping[str, ToolEntry],
    agents: Mapping[str, AgentSpec],
    *,
    has_blobs: bool,
) -> Prefix:
    shown = {
        name: entry.definition
        for name, entry in tools.items()
        if allows(agent, name)
        and (not agent.tool_search or name == RUN_CODE or matches(name, agent.pinned))
    }
    named = (name for name in agent.tools if name not in tools and name != agent.name)
    called = sorted({*agent.agents, *named} & agents.keys())
    shown |= {name: _as_tool(agents[name]) for name in called}
    built_in = [SEARCH_TOOLS, CALL_TOOL] if agent.tool_search else []
    if has_blobs and (shown or built_in):
        built_in.append(READ_RESULT)
    shown |= {tool.name: tool for tool in built_in}
    return Prefix(
        agent=agent.name,
        instructions=agent.instructions,
        tools=tuple(shown[name] for name in sorted(shown)),
        agents=tuple(called),
        built_in=tuple(tool.name for tool in built_in),
    )


def _as_tool(agent: AgentSpec) -> ToolDefinition:
    description = agent.description or f"Hand a task to the agent {agent.name}, and get its answer."
    return ToolDefinition(name=agent.name, description=description, input_schema=AGENT_INPUT)
