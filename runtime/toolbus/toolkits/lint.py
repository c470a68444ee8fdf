"""Finds what makes a tool hard for a model to choose or to call, or unsafe to give to one."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

from toolbus.agent.toolset import allows, matches
from toolbus.providers.strict.dialects import anthropic_strict, openai_strict
from toolbus.tools.search import stems, words
from toolbus.wire.agents import AgentSpec
from toolbus.wire.base import JsonObject
from toolbus.wire.tools import RUN_CODE, ToolDefinition

MAX_ARGUMENTS = 7
MAX_TOOLS = 20
NEAR_DUPLICATE = 0.8

_WHEN = re.compile(
    r"\b(when|whenever|if|before|after|once|unless"
    r"|(use|call|run) (it|this|this tool|only|first|for|to))\b"
)
_RESULT = re.compile(r"\b(returns?|returned|gives?|yields?|responds?|replies|results?|outputs?)\b")
_SHOUTS = re.compile(r"\b(MUST|NEVER|ALWAYS|IMPORTANT|CRITICAL|DO NOT|DON'T|ONLY|WARNING)\b|!!")
_DRASTIC = """
    send email post publish notify delete remove drop destroy erase purge wipe terminate revoke
    charge pay refund transfer buy purchase withdraw
"""
_READING = "get list search find lookup read show fetch query check count status describe"
_OTHER_VERBS = "create update set add run make do call write calculate"
_DRASTIC_STEMS, _READING_STEMS = set(stems(_DRASTIC)), set(stems(_READING))
_VERBS = {*_READING.split(), *_OTHER_VERBS.split(), "send", "delete", "remove"}


class Subject(NamedTuple):
    definition: ToolDefinition
    gated: bool
    """Whether some or all of its calls wait for approval."""


class Finding(NamedTuple):
    subject: str
    rule: str
    problem: str
    fix: str


Fault = tuple[str, str] | None
"""A rule's result: the problem and its fix, or None if the tool passes."""


def _when_to_call(tool: Subject) -> Fault:
    if _WHEN.search(tool.definition.description.lower()):
        return None
    return (
        "The description does not say when to call it.",
        'Add "Call when ..." or "Call before ...".',
    )


def _what_comes_back(tool: Subject) -> Fault:
    if _RESULT.search(tool.definition.description.lower()):
        return None
    return "The description does not say what comes back.", 'Add "Returns ...", with units and ids.'


def _shouting(tool: Subject) -> Fault:
    if found := _SHOUTS.search(tool.definition.description):
        fix = "Say it calmly, with the reason: emphasis makes models call a tool too often."
        return f"The description shouts ({found[0]}).", fix
    return None


def _undescribed(tool: Subject) -> Fault:
    schema = tool.definition.input_schema
    bare = [name for name, each in _arguments(tool).items() if not _is_described(each, schema)]
    if bare:
        fix = "Give each its meaning, format and an example, under Args: in the docstring."
        return f"These arguments have no description: {', '.join(bare)}.", fix
    return None


def _many_arguments(tool: Subject) -> Fault:
    if (count := len(_arguments(tool))) > MAX_ARGUMENTS:
        return f"It has {count} arguments.", "Split it by task, or fix rare choices in your code."
    return None


def _no_prefix(tool: Subject) -> Fault:
    name = tool.definition.name
    parts = re.split(r"[_.:/-]+", name.strip("_"))
    if len(parts) < 2 or parts[0].lower() in _VERBS:
        return "Its name does not begin with its service.", f"Name it like crm_{name}."
    return None


def _ungated(tool: Subject) -> Fault:
    named = set(stems(tool.definition.name))
    opening = set(stems(" ".join(words(tool.definition.description)[:1])))
    # In `get_refund` and "List payments", the drastic word is a noun.
    drastic = _DRASTIC_STEMS & (opening if (named | opening) & _READING_STEMS else named | opening)
    if drastic and not tool.gated:
        fix = 'Give it effect="irreversible", or an approval rule.'
        return "It seems to send, delete or charge, and needs no approval.", fix
    return None


def _not_strict(tool: Subject) -> Fault:
    lowerings = {"Anthropic": anthropic_strict, "OpenAI": openai_strict}
    schema = tool.definition.input_schema
    if refusing := [vendor for vendor, lower in lowerings.items() if lower(schema) is None]:
        fix = "Give every value a type and every object fixed properties, and avoid recursion."
        return f"The strict mode of {' and '.join(refusing)} cannot take its schema.", fix
    return None


_RULES: dict[str, Callable[[Subject], Fault]] = {
    "when": _when_to_call,
    "returns": _what_comes_back,
    "shouting": _shouting,
    "undescribed": _undescribed,
    "arguments": _many_arguments,
    "prefix": _no_prefix,
    "approval": _ungated,
    "strict": _not_strict,
}
RULES = (*_RULES, "duplicate", "crowded")


def lint(tools: Sequence[Subject], agents: Sequence[AgentSpec]) -> list[Finding]:
    own = sorted(
        (t for t in tools if t.definition.name != RUN_CODE), key=lambda t: t.definition.name
    )
    findings = [
        Finding(tool.definition.name, rule, *fault)
        for tool in own
        for rule, check in _RULES.items()
        if (fault := check(_with_agent_approvals(tool, agents)))
    ]
    definitions = [tool.definition for tool in own]
    return [*findings, *_duplicates(definitions), *_crowded(definitions, agents)]


def _with_agent_approvals(tool: Subject, agents: Sequence[AgentSpec]) -> Subject:
    name = tool.definition.name
    gates = [
        matches(name, (r.tools for r in each.approval)) for each in agents if allows(each, name)
    ]
    return tool._replace(gated=tool.gated or (bool(gates) and all(gates)))


def _duplicates(tools: Sequence[ToolDefinition]) -> Iterator[Finding]:
    terms = [(tool.name, set(stems(f"{tool.name} {tool.description}"))) for tool in tools]
    for (first, ours), (second, theirs) in combinations(terms, 2):
        if 2 * len(ours & theirs) >= NEAR_DUPLICATE * (len(ours) + len(theirs)) > 0:
            fix = "Merge the two, or say in each when to prefer the other."
            yield Finding(first, "duplicate", f"It reads almost like {second}.", fix)


def _crowded(tools: Sequence[ToolDefinition], agents: Sequence[AgentSpec]) -> Iterator[Finding]:
    for agent in agents:
        shown = [
            tool
            for tool in tools
            if allows(agent, tool.name)
            and (not agent.tool_search or matches(tool.name, agent.pinned))
        ]
        if len(shown) > MAX_TOOLS:
            fix = "Give it tool_search=True, and pin only the few that it always needs."
            yield Finding(f"agent {agent.name}", "crowded", f"It is shown {len(shown)} tools.", fix)


def _arguments(tool: Subject) -> Mapping[str, object]:
    properties: JsonObject = tool.definition.input_schema.get("properties", {})
    return properties


def _is_described(argument: object, schema: JsonObject) -> bool:
    if not isinstance(argument, dict):
        return False
    target = schema.get("$defs", {}).get(argument.get("$ref", "").rpartition("/")[2])
    return any(isinstance(e, dict) and e.get("description", "").strip() for e in (argument, target))
