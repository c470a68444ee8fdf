"""Matches tool names against the names and glob patterns that an agent lists."""

from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase

from toolbus.wire.agents import AgentSpec
from toolbus.wire.tools import RUN_CODE, ToolEntry


def is_pattern(tool: str) -> bool:
    return any(character in tool for character in "*?[")


def matches(tool: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(tool, pattern) for pattern in patterns)


def allows(agent: AgentSpec, tool: str) -> bool:
    return tool in agent.tools or (tool != RUN_CODE and matches(tool, agent.tools))


def unmatched(
    agent: AgentSpec, tools: Mapping[str, ToolEntry], agents: Mapping[str, AgentSpec]
) -> list[str]:
    """Return the names and patterns that the agent lists and that match no tool or agent."""
    return [name for name in agent.agents if name not in agents] + [
        wanted
        for wanted in agent.tools
        if wanted not in tools
        and wanted not in agents
        and not any(fnmatchcase(name, wanted) for name in tools)
    ]
