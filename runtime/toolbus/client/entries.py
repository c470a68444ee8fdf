"""A history as users see it: the entries that they read, and checking those that they import."""

from base64 import b64decode
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

from pydantic import AliasChoices, BaseModel, Field, ValidationError
from pydantic_core import from_json, to_json

from toolbus.errors import ConfigError
from toolbus.fold import texts
from toolbus.wire.attachments import MAX_ATTACHMENTS, Attachment
from toolbus.wire.base import MIB, JsonObject, Value, describe_problems, encode
from toolbus.wire.history import IMPORTED
from toolbus.wire.text import MAX_JSON_DEPTH, too_deep
from toolbus.wire.tools import ToolDefinition
from toolbus.wire.transcript import (
    Bundle,
    CallOutput,
    CallStatus,
    Entry,
    ModelCall,
    Reply,
    UserMessage,
)

# An import travels in its run's first record, together with the input.
MAX_IMPORT_BYTES = 6 * MIB

# Providers refuse a history that begins with the assistant, as a chat with a greeting does.
_OPENING = UserMessage(text="(The conversation begins.)")
_TOOL = AliasChoices("tool", "name")


class HistoryCall(Value):
    tool: str = Field(validation_alias=_TOOL)
    arguments: JsonObject = Field(default_factory=dict)


class HistoryResult(Value):
    tool: str | None = Field(default=None, validation_alias=_TOOL)
    """An import may leave it out."""
    status: CallStatus = "ok"
    content: str
    attachments: list[Attachment] = Field(default=[], max_length=MAX_ATTACHMENTS)


class HistoryEntry(Value):
    """A user's message, a model's reply with any calls, or the results of those calls."""

    role: Literal["user", "assistant", "tool"]
    run: str | None = None
    """None if it was imported, or stands for a summary."""
    text: str = ""
    attachments: list[Attachment] = Field(default=[], max_length=MAX_ATTACHMENTS)
    calls: list[HistoryCall] = Field(default_factory=list)
    results: list[HistoryResult] = Field(default_factory=list)
    """One for each call of the entry before, in the same order."""


class TurnPrompt(Value):
    """What a model was given at one turn, before its adapter put that into the provider's form."""

    instructions: str
    tools: list[ToolDefinition]
    entries: list[HistoryEntry]


def shown(entry: Entry, run: str | None) -> HistoryEntry:
    match entry:
        case UserMessage():
            attachments = list(entry.attachments)
            return HistoryEntry(role="user", run=run, text=entry.text, attachments=attachments)
        case Reply():
            calls = [HistoryCall(tool=call.name, arguments=call.arguments) for call in entry.calls]
            return HistoryEntry(role="assistant", run=run, text=entry.text, calls=calls)
    results = [HistoryResult.model_validate(dict(result)) for result in entry.results]
    return HistoryEntry(role="tool", run=run, results=results)


def imported(history: Sequence[HistoryEntry | Mapping[str, Any]]) -> tuple[Entry, ...]:
    """Raises `ConfigError`, naming the first entry that a provider would refuse."""
    if not isinstance(history, list | tuple):
        raise ConfigError('Give the history as a list, such as [{"role": "user", "text": "Hi"}].')
    entries = tuple(_checked([_parsed(index, each) for index, each in enumerate(history)]))
    return (_OPENING, *entries) if entries and entries[0].role == "assistant" else entries


def check_size(entries: Sequence[Entry]) -> None:
    size = sum(len(encode(entry)) for entry in entries)
    if size > MAX_IMPORT_BYTES:
        raise ConfigError(
            f"The history and the input have {size:,} bytes, and the limit is "
            f"{MAX_IMPORT_BYTES // MIB} MiB. Import only the later part of the history."
        )


def _refusal(index: int, problem: str) -> ConfigError:
    return ConfigError(f"Entry {index} of the history, history[{index}], {problem}")


def _parsed(index: int, given: Any) -> HistoryEntry:
    try:
        fields = from_json(
            to_json(given if isinstance(given, BaseModel) else {**given}), allow_inf_nan=False
        )
        if too_deep(fields, MAX_JSON_DEPTH + 3):
            raise ValueError("it nests too deeply")
        return HistoryEntry.model_validate(fields, extra="forbid")
    except (TypeError, ValueError) as error:
        cause = describe_problems(error) if isinstance(error, ValidationError) else str(error)
        raise _refusal(
            index,
            f"is invalid ({cause[:600]}). An entry has a `role` of user, assistant or tool, and "
            "`text`, `calls` or `results`. A system prompt belongs in the agent's instructions.",
        ) from None


def _checked(entries: Sequence[HistoryEntry]) -> Iterator[Entry]:
    calls: Sequence[HistoryCall] = ()
    for index, entry in enumerate(entries):
        if problem := _problem(entry):
            raise _refusal(index, problem)
        if calls and entry.role != "tool":
            raise _refusal(index - 1, _UNANSWERED)
        if entry.role == "user":
            yield UserMessage(text=entry.text, attachments=_attachments(index, entry.attachments))
        elif entry.role == "assistant":
            made = tuple(
                ModelCall(name=call.tool, arguments=call.arguments) for call in entry.calls
            )
            yield Reply(model=IMPORTED, text=entry.text, calls=made)
        else:
            yield _bundle(index, calls, entry.results)
        calls = entry.calls
    if calls:
        raise _refusal(len(entries) - 1, _UNANSWERED)


_UNANSWERED = 'has calls, so the next entry must have the role "tool" and their results.'
_FIELDS = {"user": ("text", "attachments"), "assistant": ("text", "calls"), "tool": ("results",)}


def _problem(entry: HistoryEntry) -> str | None:
    allowed = _FIELDS[entry.role]
    given = [name for name in ("text", "attachments", "calls", "results") if getattr(entry, name)]
    if stray := [name for name in given if name not in allowed]:
        return f"has `{stray[0]}`, but the role {entry.role} takes only {' and '.join(allowed)}."
    if not all(call.tool for call in entry.calls):
        return "has a call that names no tool."
    return None if given else f"is empty. Give it {' or '.join(allowed)}, or leave it out."


def _bundle(index: int, calls: Sequence[HistoryCall], results: Sequence[HistoryResult]) -> Bundle:
    if len(calls) != len(results):
        problem = f"has {len(results)} results, but the entry before it has {len(calls)} calls."
        raise _refusal(index, f"{problem} Give all results of one reply in one entry.")
    outputs = []
    for call, result in zip(calls, results, strict=True):
        if result.tool not in (None, call.tool):
            problem = f"has a result of {result.tool[:100]!r} for a call to {call.tool!r}."
            raise _refusal(index, f"{problem} Give the results in the order of the calls.")
        outputs.append(
            CallOutput(
                call="",
                tool=call.tool,
                status=result.status,
                content=result.content if result.content.strip() else texts.EMPTY_RESULT,
                attachments=_attachments(index, result.attachments),
            )
        )
    return Bundle(results=tuple(outputs))


def _attachments(index: int, given: Sequence[Attachment]) -> tuple[Attachment, ...]:
    """Each is read again, since one that is broken would make every later request fail."""
    try:
        return tuple(
            Attachment.from_bytes(b64decode(each.data, validate=True), each.name) for each in given
        )
    except ValueError as error:
        raise _refusal(index, f"has an unusable attachment: {error}") from None
