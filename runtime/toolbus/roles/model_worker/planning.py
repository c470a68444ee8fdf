"""What a model worker needs the catalogs for: pinning a prefix, planning calls, tool search."""

import asyncio
import json
import logging
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from toolbus.agent import toolset
from toolbus.agent.toolset import allows, matches
from toolbus.blobs import Blobs, BusBlobs
from toolbus.blobs.results import read_result
from toolbus.blobs.store import STORE_REFERENCE_PATTERN
from toolbus.errors import Blocked
from toolbus.namespace import AgentCatalog, ToolCatalog
from toolbus.providers import TurnError
from toolbus.roles.model_worker.agent_code import AgentCode
from toolbus.roles.model_worker.screening import BuiltInCall, Screen
from toolbus.tools import InvalidArguments, ToolError
from toolbus.tools.schema import InputSchema
from toolbus.wire import text
from toolbus.wire.agents import AgentSpec, CompactionSpec
from toolbus.wire.base import JsonObject
from toolbus.wire.ids import BUS_REFERENCE_PATTERN, portable_name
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

if TYPE_CHECKING:
    from toolbus.tools.search import SearchIndex

log = logging.getLogger(__name__)

RESULTS = 5

_AGENT_INPUT = InputSchema(AGENT_INPUT)
_SCHEMAS = {
    tool.name: InputSchema(tool.input_schema) for tool in (CALL_TOOL, READ_RESULT, SEARCH_TOOLS)
}


class Planner:
    def __init__(
        self, tools: ToolCatalog, agents: AgentCatalog, blobs: Blobs | None, on_bus: BusBlobs
    ) -> None:
        self._tools, self._agents, self._blobs, self._on_bus = tools, agents, blobs, on_bus
        self._search = ToolSearch(tools)
        self._pinned: dict[str, tuple[int, AgentSpec, Prefix]] = {}

    async def _sync(self) -> None:
        await self._tools.sync()
        await self._agents.sync()

    async def pin(self, agent: AgentSpec) -> Prefix:
        """The prefix for a new conversation. It is cached, as making it reads the whole catalog."""
        if (known := self._pinned.get(agent.name)) and known[:2] == (self._version, agent):
            return known[2]
        tools, agents = self._tools.entries, self._agents.entries
        if missing := toolset.unmatched(agent, tools, agents):
            await self._sync()
            for wanted in toolset.unmatched(agent, tools, agents):
                if not toolset.is_pattern(wanted):
                    raise TurnError("unknown_tool", _unknown(agent, wanted, list(tools)))
                log.warning("No tool matches %r, which agent %s lists", wanted, agent.name)
        prefix = pin(agent, tools, agents, has_blobs=self._blobs is not None)
        if not missing and agent.name in agents:
            self._pinned[agent.name] = (self._version, agent, prefix)
        return prefix

    @property
    def _version(self) -> int:
        return self._tools.changes + self._agents.changes

    def compaction_of(self, agent: AgentSpec) -> CompactionSpec:
        """A client or an aggregator of format version 1 drops the setting. The catalog has it."""
        given = agent.compaction or self._agents.entries.get(agent.name, agent).compaction
        return given or CompactionSpec(is_on=agent.model.provider != "scripted")

    async def screen(
        self, agent: AgentSpec, prefix: Prefix, *, stores_blobs: bool = False
    ) -> Screen:
        tools, agents = self._tools.entries, self._agents.entries
        names = {tool.name for tool in prefix.tools}.difference(tools, agents, prefix.built_in)
        if names or agent.tool_search:
            # The worker that pinned or found them may be ahead of this one.
            await self._sync()
        return Screen(agent, prefix, tools, agents, self._blobs is not None, stores_blobs)

    async def complete(
        self,
        job: AgentJob,
        code: AgentCode,
        calls: Sequence[ModelCall],
        screened: Sequence[Plan | BuiltInCall],
    ) -> tuple[Plan, ...]:
        """Apply the agent's guards and rules to the screened calls, and answer built-in ones."""
        pairs = zip(screened, calls, strict=True)
        return tuple([await self._complete(job, code, *pair) for pair in pairs])

    async def _complete(
        self, job: AgentJob, code: AgentCode, screened: Plan | BuiltInCall, call: ModelCall
    ) -> Plan:
        if isinstance(screened, Plan) and screened.refusal:
            return screened
        tool, repeats = screened.tool, screened.repeats
        given = call.arguments if screened.arguments is None else screened.arguments
        try:
            arguments = await code.guard_arguments(tool, given)
            changed = screened.arguments if arguments == given else arguments
            if isinstance(screened, BuiltInCall):
                answer, found = await self._answer(job, tool, arguments)
                fields = {"arguments": changed, "repeats": repeats, "found": found}
                return Plan.model_validate({"tool": tool, "answer": answer} | fields)
            policy = screened.policy
            if policy and await code.needs_approval(tool, arguments):
                policy = policy.model_copy(update={"approval": True})
            if screened.agent:
                _AGENT_INPUT.check(arguments)
            return screened.model_copy(update={"arguments": changed, "policy": policy})
        except Blocked as error:
            answer = f"Not run: a guard blocked it: {error}. Change the call, or tell the user."
            return Plan(tool=tool, answer=answer, refusal="blocked", repeats=repeats)
        except InvalidArguments as error:
            return Plan(tool=tool, answer=str(error), refusal="invalid_arguments")
        except ToolError as error:
            return Plan(tool=tool, answer=str(error), refusal="tool_error")

    async def _answer(
        self, job: AgentJob, tool: str, arguments: JsonObject
    ) -> tuple[str, tuple[ToolDefinition, ...] | None]:
        """A built-in tool's answer, and the tools that it has found if it is a search."""
        _SCHEMAS[tool].check(arguments)
        if tool == READ_RESULT.name:
            return await self._read(job.folder, arguments), None
        if tool == CALL_TOOL.name:
            raise ToolError("Not run: name the tool that you found, and not call_tool.")
        return await self._search.answer(job.agent, arguments["query"])

    async def _read(self, folder: str, arguments: JsonObject) -> str:
        try:
            if re.fullmatch(BUS_REFERENCE_PATTERN, arguments["reference"]):
                return await read_result(self._on_bus, folder, **arguments)
            if not re.fullmatch(STORE_REFERENCE_PATTERN, arguments["reference"]):
                raise FileNotFoundError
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
        f"{text.suggest(wanted, known)} A tool is in the catalog once an executor has served it. "
        "On Kafka, a Runtime serves only those in its own `tools`."
    )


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


def with_read_result(prefix: Prefix) -> Prefix:
    """The same prefix if it has that tool already."""
    if READ_RESULT.name in prefix.built_in:
        return prefix
    others = (tool for tool in prefix.tools if tool.name != READ_RESULT.name)
    tools = tuple(sorted((*others, READ_RESULT), key=lambda tool: tool.name))
    return prefix.model_copy(
        update={"tools": tools, "built_in": (*prefix.built_in, READ_RESULT.name)}
    )


def _as_tool(agent: AgentSpec) -> ToolDefinition:
    description = agent.description or f"Hand a task to the agent {agent.name}, and get its answer."
    return ToolDefinition(name=agent.name, description=description, input_schema=AGENT_INPUT)
