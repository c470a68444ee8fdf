"""What adapters share to build a request: a transcript that any provider accepts, whichever one
wrote its replies, and the tools, options, output schema and attachments."""

import base64
import json
import re
from collections.abc import Iterator, Sequence
from itertools import count, zip_longest

import orjson

from toolbus.providers.base import Prompt
from toolbus.providers.replies import json_text
from toolbus.wire.base import JsonObject
from toolbus.wire.derived import kept_with_value
from toolbus.wire.ids import portable_name
from toolbus.wire.tools import CALL_TOOL, ToolDefinition
from toolbus.wire.transcript import (
    Attachment,
    Bundle,
    CallOutput,
    Entry,
    Reply,
    UserMessage,
)

EMPTY_MESSAGE = "(empty message)"
ONLY_ATTACHMENTS = "(see attached)"
CONTINUE = "Continue."
# Anthropic from Claude 4.5 on, and OpenAI from GPT-5.4 on.
_MODELS_THAT_LOAD_TOOLS = re.compile(
    r"anthropic:claude-[a-z]+-(4-[5-9](?!\d)|[5-9]|\d\d)|openai:gpt-(5\.([4-9]|\d\d)|[6-9]|\d\d(?!\d))"
)
# From Claude 5 on, a thinking block is signed together with all that came before it.
_MODELS_THAT_SIGN_HISTORY = re.compile(
    r"(anthropic|anthropic-vertex|bedrock):(.*[./])?claude-[a-z]+-([5-9]|\d\d(?!\d))"
)


def encoded(body: JsonObject) -> bytes:
    """A request has the whole history, and orjson writes it 18 times as fast as the SDKs do."""
    try:
        return orjson.dumps(body)
    except orjson.JSONEncodeError:
        # It refuses integers beyond 64 bits, which a call's arguments or a schema may have.
        return json_text(body).encode()


def signs_history(model: str) -> bool:
    return bool(_MODELS_THAT_SIGN_HISTORY.match(model))


def without_stale_thinking(entries: Sequence[Entry], count: int) -> tuple[Entry, ...]:
    """The first `count` entries once followed another prefix or summary than they do now.

    A reply of a model that would refuse its own thinking for that goes as its text and calls alone.
    Other models keep theirs, since some refuse a call that comes back without it.
    """
    return tuple(
        entry.model_copy(update={"raw": ""})
        if n < count and isinstance(entry, Reply) and signs_history(entry.model)
        else entry
        for n, entry in enumerate(entries)
    )


def sendable(prompt: Prompt, valid_id: re.Pattern[str]) -> Iterator[Entry]:
    """Yield the transcript's entries, without anything that the provider would refuse.

    Every call gets a portable name and a valid, unique id, which its result's `call` repeats. `raw`
    is kept only on this provider's own replies. Later turns never change an entry, so each request
    starts with the previous one, and the provider's prompt cache stays valid.
    """
    origin = (prompt.model.provider, prompt.model.base_url)
    taken: set[str] = set()
    ids: tuple[str, ...] = ()
    for entry, following in zip_longest(prompt.transcript, prompt.transcript[1:]):
        match entry:
            case UserMessage():
                filler = ONLY_ATTACHMENTS if entry.attachments else EMPTY_MESSAGE
                yield entry if entry.text.strip() else entry.model_copy(update={"text": filler})
            case Reply():
                ids = tuple([_unique_id(call.provider_id, valid_id, taken) for call in entry.calls])
                yield (reply := _changed_reply(entry, ids, origin) or entry)
                # Only the provider that paused a turn can resume it. Others need a user message.
                paused = not isinstance(following, UserMessage | Bundle)
                if paused and not reply.raw and entry.text.strip():
                    yield UserMessage(text=CONTINUE)
            case Bundle():
                yield _answering(entry, ids)


def _unique_id(given: str, valid_id: re.Pattern[str], taken: set[str]) -> str:
    if given in taken or not valid_id.fullmatch(given):
        spares = (f"call_{number}" for number in count(len(taken)))
        given = next(spare for spare in spares if spare not in taken)
    taken.add(given)
    return given


@kept_with_value
def _changed_reply(
    reply: Reply, ids: tuple[str, ...], origin: tuple[str, str | None]
) -> Reply | None:
    """None if the reply can be sent as it is."""
    calls = tuple(
        call.model_copy(update={"provider_id": id, "name": portable_name(call.name)})
        for call, id in zip(reply.calls, ids, strict=True)
    )
    raw = reply.raw if (reply.model.partition(":")[0], reply.base_url) == origin else ""
    is_same = (calls, raw) == (reply.calls, reply.raw)
    return None if is_same else reply.model_copy(update={"calls": calls, "raw": raw})


@kept_with_value
def _answering(bundle: Bundle, ids: tuple[str, ...]) -> Bundle:
    results = zip(bundle.results, ids, strict=True)
    return Bundle(results=tuple(each.model_copy(update={"call": id}) for each, id in results))


def replayed(reply: Reply, call_type: str, id_field: str) -> list[JsonObject]:
    """Return the raw parts of a reply from `sendable`, with its calls' new ids and names."""
    parts: list[JsonObject] = json.loads(reply.raw)
    call_parts = (part for part in parts if part["type"] == call_type)
    for part, call in zip(call_parts, reply.calls, strict=True):
        part.update({id_field: call.provider_id, "name": call.name})
    return parts


def status_flag(result: CallOutput) -> str:
    """Return a line to put before a failed result, for APIs that have no field for its status."""
    return "" if result.status == "ok" else f"[call status: {result.status}]\n"


def loads_tools(prompt: Prompt) -> bool:
    """Whether the API can add the tools that a search found, without losing its prompt cache.

    Other models call a found tool through `call_tool`.
    """
    model = prompt.model
    return (
        prompt.tool_search
        and model.base_url is None
        and bool(_MODELS_THAT_LOAD_TOOLS.match(model.name))
    )


def found_tools(prompt: Prompt, entries: Sequence[Entry]) -> list[ToolDefinition]:
    """Return the unpinned tools that searches found, each as first found, for the API to load."""
    found: dict[str, ToolDefinition] = {}
    for entry in entries if loads_tools(prompt) else ():
        for result in entry.results if isinstance(entry, Bundle) else ():
            for tool in result.found or ():
                found.setdefault(tool.name, tool)
    pinned = {tool.name for tool in prompt.prefix.tools}
    return [tool for name, tool in found.items() if name not in pinned]


def searched_tools(prompt: Prompt) -> list[ToolDefinition]:
    """Return the tools that searches found. Of those with one name, the model goes by the last."""
    if loads_tools(prompt):
        return found_tools(prompt, prompt.transcript)
    bundles = (
        each for each in prompt.transcript if prompt.tool_search and isinstance(each, Bundle)
    )
    return [tool for each in bundles for result in each.results for tool in result.found or ()]


def own_tools(prompt: Prompt) -> list[ToolDefinition]:
    """Return the pinned tools, except those that a vendor's tool or feature replaces."""
    replaced = {tool.get("name") for tool in vendor_tools(prompt)}
    if loads_tools(prompt):
        replaced.add(CALL_TOOL.name)
    return [tool for tool in prompt.prefix.tools if portable_name(tool.name) not in replaced]


def vendor_tools(prompt: Prompt) -> Iterator[JsonObject]:
    """Yield copies of the vendor's tools. A tool named after one of ours gets its portable name."""
    ours = {tool.name for tool in prompt.prefix.tools}
    for tool in prompt.model.tools:
        name = tool.get("name")
        yield tool | {"name": portable_name(name)} if name in ours else dict(tool)


def with_options(body: JsonObject, options: JsonObject) -> JsonObject:
    """Return `body` with a model's options merged in at every depth. None removes a field."""
    merged = dict(body)
    for name, value in options.items():
        if value is None:
            merged.pop(name, None)
        elif isinstance(value, dict) and isinstance(merged.get(name), dict):
            merged[name] = with_options(merged[name], value)
        else:
            merged[name] = value
    return merged


def with_output_schema(instructions: str, schema: JsonObject) -> str:
    """Add the schema to the instructions, for a server that cannot enforce it or hides it."""
    return (
        f"{instructions}\n\nWhen you give your final answer, write only a JSON object, with no "
        f"code fence, that meets this JSON Schema:\n{json_text(schema)}"
    ).lstrip()


def data_url(attachment: Attachment) -> str:
    return f"data:{attachment.media_type};base64,{attachment.data}"


def plain_text(attachment: Attachment) -> str:
    return base64.b64decode(attachment.data).decode(errors="replace")


def as_text(attachment: Attachment) -> str:
    """Return a text attachment as message text, which works on servers that take no files."""
    return f"\n\n[attached file: {attachment.name or 'unnamed'}]\n{plain_text(attachment)}\n\n"


def left_out(attachment: Attachment) -> str:
    name = attachment.name or "An attachment"
    return f"[{name} is left out, because this model takes no {attachment.media_type}.]"
