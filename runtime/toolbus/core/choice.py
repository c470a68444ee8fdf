"""Which tools the model may, or must, call at one turn."""

from collections.abc import Sequence

from toolbus.core.toolset import matches
from toolbus.wire.agents import AgentSpec
from toolbus.wire.built_in import READ_RESULT
from toolbus.wire.models import ToolChoice
from toolbus.wire.transcript import Entry, Prefix, UserMessage


def choice_at(agent: AgentSpec, prefix: Prefix, transcript: Sequence[Entry]) -> ToolChoice:
    """A call is forced only in answer to the user. Forced at every turn, a run could not end."""
    wanted, last = agent.tool_choice, transcript[-1]
    if wanted.mode == "required" and (not isinstance(last, UserMessage) or last.correction):
        return ToolChoice()
    if wanted.among is None:
        return wanted
    among = tuple(tool.name for tool in prefix.tools if matches(tool.name, wanted.among))
    if among and wanted.mode == "auto" and READ_RESULT.name in prefix.built_in:
        among += (READ_RESULT.name,)
    return ToolChoice(mode=wanted.mode, among=among)


def is_possible(choice: ToolChoice, prefix: Prefix) -> bool:
    return choice.among != () and (choice.mode != "required" or bool(prefix.tools))
