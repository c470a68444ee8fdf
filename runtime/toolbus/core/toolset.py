"""Which tools an agent may reach, and which of them its conversation is shown."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from fnmatch import fnmatchcase

from toolbus.wire.agents import AgentSpec
from toolbus.wire.built_in import AGENT_INPUT, CALL_TOOL, READ_RESULT, RUN_CODE, SEARCH_TOOLS
from toolbus.wire.tools import ToolDefinition, ToolEntry
from toolbus.wire.transcript import Prefix


def is_pattern(tool: str) -> bool:
    return any(character in tool for character in "*?[")


def matches(tool: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(tool, pattern) for pattern in patterns)


def allows(agent: AgentSpec, tool: str) -> bool:
    return tool in agent.tools or (tool != RUN_CODE and matches(tool, agent.tools))


def unmatched(
    agent: AgentSpec, tools: Mapping[str, ToolEntry], agents: Mapping[str, AgentSpec]
) -> list[str]:
    """The agent's names and patterns that stand for nothing."""
    return [name for name in agent.agents if name not in agents] + [
        wanted
        for wanted in agent.tools
        if wanted not in tools
        and wanted not in agents
        and not any(fnmatchcase(name, wanted) for name in tools)
    ]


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


def suggest(name: str, known: list[str]) -> str:
    """The nearest names, or else the first few."""
    near = get_close_matches(name[:200], known, n=3)
    if near:
        return f"Did you mean {' or '.join(near)}?"
    more = f" and {len(known) - 20} more" if len(known) > 20 else ""
    return f"Choose from: {', '.join(sorted(known)[:20])}{more}." if known else "There are none."
