"""A prompt as the body of a Messages request."""

import re

from toolbus.providers.base import Prompt
from toolbus.providers.history import replayed, sendable
from toolbus.providers.schemas import lower_schema
from toolbus.wire.base import JsonObject
from toolbus.wire.ids import portable_name
from toolbus.wire.tools import ToolDefinition
from toolbus.wire.transcript import Bundle, CallOutput, Entry, Reply, UserMessage

# The API requires a limit. This one leaves room to think, and fits an unstreamed request's time.
DEFAULT_MAX_TOKENS = 16_384

_VALID_ID = re.compile(r"[A-Za-z0-9_-]+")
_CACHED = {"cache_control": {"type": "ephemeral"}}


def build_request(prompt: Prompt) -> JsonObject:
    body: JsonObject = {
        "model": prompt.model_name,
        "max_tokens": prompt.max_output_tokens or DEFAULT_MAX_TOKENS,
        "stream": prompt.stream,
        **_CACHED,
    }
    if prompt.prefix.tools:
        body["tools"] = [_tool(tool) for tool in prompt.prefix.tools]
    if prompt.prefix.instructions.strip():
        body["system"] = [_text(prompt.prefix.instructions)]
    # The mark at the top follows one conversation. This one lets all of them share the prefix.
    if shared := body.get("system") or body.get("tools"):
        shared[-1].update(_CACHED)
    return body | {"messages": _messages(prompt)}


def _tool(tool: ToolDefinition) -> JsonObject:
    return {
        "name": portable_name(tool.name),
        "description": tool.description,
        "input_schema": lower_schema(tool.input_schema),
    }


def _messages(prompt: Prompt) -> list[JsonObject]:
    messages: list[JsonObject] = []
    for entry in sendable(prompt, _VALID_ID):
        role = "assistant" if isinstance(entry, Reply) else "user"
        blocks = _blocks(entry)
        if messages and messages[-1]["role"] == role:
            messages[-1]["content"] += blocks
        elif blocks:
            messages.append({"role": role, "content": blocks})
    return messages


def _blocks(entry: Entry) -> list[JsonObject]:
    match entry:
        case UserMessage():
            return [_text(entry.text)]
        case Bundle():
            return [_result(result) for result in entry.results]
        case Reply():
            return _accepted(replayed(entry, "tool_use", "id") if entry.raw else _rebuilt(entry))


def _text(text: str) -> JsonObject:
    return {"type": "text", "text": text}


def _result(result: CallOutput) -> JsonObject:
    block: JsonObject = {
        "type": "tool_result",
        "tool_use_id": result.call,
        "content": result.content,
    }
    return block if result.status == "ok" else block | {"is_error": True}


def _rebuilt(reply: Reply) -> list[JsonObject]:
    return [_text(reply.text)] + [
        {"type": "tool_use", "id": call.provider_id, "name": call.name, "input": call.arguments}
        for call in reply.calls
    ]


def _accepted(blocks: list[JsonObject]) -> list[JsonObject]:
    """The API gives, but will not take back, empty text, or a reply with no answer at its end."""
    kept = [block for block in blocks if block["type"] != "text" or block["text"]]
    while kept and _says_nothing(kept[-1]):
        kept.pop()
    return kept


def _says_nothing(block: JsonObject) -> bool:
    if block["type"] == "text":
        return not block["text"].strip()
    return block["type"] in ("thinking", "redacted_thinking")
