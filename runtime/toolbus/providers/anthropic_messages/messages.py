"""A transcript as the `messages` of a request."""

import re
from collections.abc import Sequence

from toolbus.providers.attachments import plain_text
from toolbus.providers.base import Prompt
from toolbus.providers.history import replayed, sendable
from toolbus.providers.offer import loads_tools
from toolbus.wire.base import JsonObject
from toolbus.wire.ids import portable_name
from toolbus.wire.transcript import Attachment, Bundle, CallOutput, Entry, Reply, UserMessage

_VALID_ID = re.compile(r"[A-Za-z0-9_-]+")
_SERVER_CALLS = ("server_tool_use", "mcp_tool_use")


def build_messages(prompt: Prompt) -> list[JsonObject]:
    entries = list(sendable(prompt, _VALID_ID))
    contents = [_blocks(entry, loading=loads_tools(prompt)) for entry in entries]
    abandoned = _abandoned(entries, contents)
    messages: list[JsonObject] = []
    for entry, blocks in zip(entries, contents, strict=True):
        role = "user"
        if isinstance(entry, Reply):
            role, blocks = "assistant", _accepted(blocks, abandoned)
        if messages and messages[-1]["role"] == role:
            messages[-1]["content"] += blocks
        elif blocks:
            messages.append({"role": role, "content": blocks})
    return messages


def text_block(text: str) -> JsonObject:
    return {"type": "text", "text": text}


def _blocks(entry: Entry, *, loading: bool) -> list[JsonObject]:
    match entry:
        case UserMessage():
            return [*map(_attachment, entry.attachments), text_block(entry.text)]
        case Bundle():
            return [_result(result, loading=loading) for result in entry.results]
        case Reply():
            return replayed(entry, "tool_use", "id") if entry.raw else _rebuilt(entry)


def _attachment(attachment: Attachment) -> JsonObject:
    source = {"type": "base64", "media_type": attachment.media_type, "data": attachment.data}
    if attachment.is_image:
        return {"type": "image", "source": source}
    if attachment.media_type == "text/plain":
        source |= {"type": "text", "data": plain_text(attachment)}
    block: JsonObject = {"type": "document", "source": source}
    return block | {"title": attachment.name} if attachment.name else block


def _result(result: CallOutput, *, loading: bool) -> JsonObject:
    block: JsonObject = {
        "type": "tool_result",
        "tool_use_id": result.call,
        "content": result.content,
    }
    if result.status != "ok":
        block["is_error"] = True
    elif loading and result.found:
        names = (portable_name(tool.name) for tool in result.found)
        block["content"] = [{"type": "tool_reference", "tool_name": name} for name in names]
    elif result.attachments:
        block["content"] = [text_block(result.content), *map(_attachment, result.attachments)]
    return block


def _rebuilt(reply: Reply) -> list[JsonObject]:
    return [text_block(reply.text if reply.text.strip() else "")] + [
        {"type": "tool_use", "id": call.provider_id, "name": call.name, "input": call.arguments}
        for call in reply.calls
    ]


def _abandoned(entries: Sequence[Entry], contents: Sequence[list[JsonObject]]) -> set[str]:
    """Ids of the server's calls that will get no result, because another party spoke first."""
    waiting: set[str] = set()
    abandoned: set[str] = set()
    for entry, blocks in zip(entries, contents, strict=True):
        if isinstance(entry, Reply) and entry.raw:
            waiting |= {block["id"] for block in blocks if block["type"] in _SERVER_CALLS}
            waiting -= {block.get("tool_use_id") for block in blocks}
        elif not isinstance(entry, Bundle):
            abandoned |= waiting
    return abandoned


def _accepted(blocks: list[JsonObject], abandoned: set[str]) -> list[JsonObject]:
    """The API gives, but will not take back, empty text, or a reply with no answer at its end."""
    kept = [
        block
        for block in blocks
        if (block["text"] if block["type"] == "text" else block.get("id") not in abandoned)
    ]
    while kept and _says_nothing(kept[-1]):
        kept.pop()
    return kept


def _says_nothing(block: JsonObject) -> bool:
    if block["type"] == "text":
        return not block["text"].strip()
    return block["type"] in ("thinking", "redacted_thinking")
