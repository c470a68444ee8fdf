"""Which tools a conversation gets, and which of a model's calls are sent."""

from collections.abc import Mapping
from difflib import get_close_matches
from fnmatch import fnmatchcase

from toolbus.wire.agents import AgentSpec
from toolbus.wire.ids import portable_name
from toolbus.wire.inbox import Plan
from toolbus.wire.models import ToolChoice
from toolbus.wire.text import shorten
from toolbus.wire.tools import ToolEntry
from toolbus.wire.transcript import ModelCall, Prefix, Reply, Stop


def is_pattern(tool: str) -> bool:
    return any(character in tool for character in "*?[")


def allows(agent: AgentSpec, tool: str) -> bool:
    return any(fnmatchcase(tool, wanted) for wanted in agent.tools)


def unmatched(agent: AgentSpec, catalog: Mapping[str, ToolEntry]) -> list[str]:
    """The agent's names and patterns that stand for no tool."""
    return [
        wanted
        for wanted in agent.tools
        if wanted not in catalog and not any(fnmatchcase(name, wanted) for name in catalog)
    ]


def pin(agent: AgentSpec, catalog: Mapping[str, ToolEntry]) -> Prefix:
    tools = tuple(catalog[name].definition for name in sorted(catalog) if allows(agent, name))
    return Prefix(agent=agent.name, instructions=agent.instructions, tools=tools)


def suggest(name: str, known: list[str]) -> str:
    """The nearest names, or else the first few."""
    near = get_close_matches(name[:200], known, n=3)
    if near:
        return f"Did you mean {' or '.join(near)}?"
    more = f" and {len(known) - 20} more" if len(known) > 20 else ""
    return f"Choose from: {', '.join(sorted(known)[:20])}{more}." if known else "There are none."


def screen(
    reply: Reply,
    stop: Stop,
    agent: AgentSpec,
    prefix: Prefix,
    choice: ToolChoice,
    catalog: Mapping[str, ToolEntry],
) -> tuple[Plan, ...]:
    """Not every API can express a choice, and not every server honours one. This does."""
    real_names = {portable_name(tool.name): tool.name for tool in prefix.tools}
    limit = agent.limits.calls_per_turn if agent.parallel_calls else 1

    def plan(position: int, call: ModelCall) -> Plan:
        name = real_names.get(portable_name(call.name))
        entry = catalog.get(name) if name and allows(agent, name) else None
        if stop in ("truncated", "refused"):
            refusal = (
                "Not run: your reply was cut off, so the arguments may be incomplete. "
                "Call again with shorter arguments, or fewer calls at once."
            )
        elif choice.mode == "none":
            refusal = "Not run: no tool may be used here. Answer in text."
        elif position >= limit:
            most = f"{limit} calls" if limit > 1 else "one call"
            refusal = f"Not run: a turn takes at most {most}. Make this one in the next."
        elif name is None:
            unknown = shorten(call.name, 128)
            refusal = f"There is no tool named {unknown!r}. {suggest(unknown, list(real_names))}"
        elif choice.among is not None and name not in choice.among:
            allowed = ", ".join(map(portable_name, choice.among[:20]))
            refusal = f"Not run: this tool may not be used here. Choose from: {allowed}."
        elif entry is None:
            refusal = "Not run: this tool is no longer available. Go on without it."
        elif call.problem:
            refusal = (
                f"Not run: {shorten(call.problem, 500).rstrip('.')}. "
                "Call again with one JSON object as the arguments."
            )
        else:
            return Plan(tool=name, route=entry.route, policy=entry.policy)
        return Plan(tool=name or shorten(call.name, 128), refusal=refusal)

    return tuple(plan(position, call) for position, call in enumerate(reply.calls))
