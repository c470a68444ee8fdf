"""Builds the body of a Responses request: its settings, tools, schemas and `input`."""

import hashlib
import re
from collections.abc import Sequence

from toolbus.providers.base import Prompt
from toolbus.providers.replies import json_text
from toolbus.providers.requests import (
    as_text,
    data_url,
    found_tools,
    loads_tools,
    own_tools,
    replayed,
    sendable,
    status_flag,
    vendor_tools,
    with_options,
)
from toolbus.providers.schemas import lower_schema
from toolbus.providers.strict.dialects import openai_strict
from toolbus.wire.agents import ToolChoice
from toolbus.wire.base import JsonObject
from toolbus.wire.derived import kept_with_value
from toolbus.wire.ids import portable_name
from toolbus.wire.tools import ToolDefinition
from toolbus.wire.transcript import Attachment, Bundle, CallOutput, Entry, Reply, UserMessage

_VALID_ID = re.compile(r"\S{1,64}")


def build_request(prompt: Prompt) -> JsonObject:
    body: JsonObject = {
        "model": prompt.model_name,
        "stream": prompt.stream,
        "store": False,
        # Caching is automatic. The key sends an agent's conversations to the same cache.
        "prompt_cache_key": hashlib.sha256(prompt.prefix.agent.encode()).hexdigest()[:32],
    }
    if prompt.max_output_tokens:
        body["max_output_tokens"] = prompt.max_output_tokens
    if prompt.output_schema is not None:
        shape = schema_field("schema", prompt.output_schema, strict=True)
        body["text"] = {"format": {"type": "json_schema", "name": "answer", **shape}}
    ours = [function_tool(tool, strict=prompt.strict) for tool in own_tools(prompt)]
    if tools := [*ours, *vendor_tools(prompt)]:
        body["tools"] = tools
        if (choice := _choice(prompt.tool_choice)) != "auto":
            body["tool_choice"] = choice
        if not prompt.parallel_calls:
            body["parallel_tool_calls"] = False
    if prompt.prefix.all_instructions.strip():
        body["instructions"] = prompt.prefix.all_instructions
    return with_options(body | {"input": build_input(prompt)}, prompt.model.options)


def _choice(choice: ToolChoice) -> str | JsonObject:
    if choice.mode == "none" or choice.among == ():
        return "none"
    if choice.among is None:
        return choice.mode
    allowed = [{"type": "function", "name": portable_name(name)} for name in choice.among]
    if choice.mode == "required" and len(allowed) == 1:
        return allowed[0]
    return {"type": "allowed_tools", "mode": choice.mode, "tools": allowed}


def build_input(prompt: Prompt) -> list[JsonObject]:
    if not loads_tools(prompt):
        return [item for entry in sendable(prompt, _VALID_ID) for item in _items(entry)]
    items: list[JsonObject] = []
    loaded: set[str] = set()
    for entry in sendable(prompt, _VALID_ID):
        items += _items(_shorten_searches(entry))
        if found := [tool for tool in found_tools(prompt, [entry]) if tool.name not in loaded]:
            loaded.update(tool.name for tool in found)
            tools = [function_tool(tool, strict=False) for tool in found]
            items.append({"type": "additional_tools", "role": "developer", "tools": tools})
    return items


def _shorten_searches(entry: Entry) -> Entry:
    """Reduce a search's result to the tools' names, since their definitions are loaded after it."""
    if not isinstance(entry, Bundle):
        return entry

    def named(result: CallOutput) -> CallOutput:
        names = ", ".join(portable_name(tool.name) for tool in result.found or ())
        return (
            result.model_copy(update={"content": f"Now available: {names}."}) if names else result
        )

    return Bundle(results=tuple(map(named, entry.results)))


@kept_with_value
def _items(entry: Entry) -> list[JsonObject]:
    match entry:
        case UserMessage():
            return [{"role": "user", "content": _content(entry.text, entry.attachments)}]
        case Bundle():
            return [_result(result) for result in entry.results]
        case Reply() if entry.raw:
            return _sendable_items(replayed(entry, "function_call", "call_id"))
        case Reply():
            return _items_without_raw(entry)


def _result(result: CallOutput) -> JsonObject:
    output = _content(status_flag(result) + result.content, result.attachments)
    return {"type": "function_call_output", "call_id": result.call, "output": output}


def _content(text: str, attachments: Sequence[Attachment]) -> str | list[JsonObject]:
    if not attachments:
        return text
    return [{"type": "input_text", "text": text}, *map(_attachment, attachments)]


def _attachment(attachment: Attachment) -> JsonObject:
    if attachment.is_image:
        return {"type": "input_image", "image_url": data_url(attachment), "detail": "auto"}
    if attachment.media_type == "text/plain":
        return {"type": "input_text", "text": as_text(attachment)}
    # The API tells a file's type by its name too.
    name = (attachment.name or "document").removesuffix(".pdf") + ".pdf"
    return {"type": "input_file", "filename": name, "file_data": data_url(attachment)}


def _items_without_raw(reply: Reply) -> list[JsonObject]:
    said = [{"role": "assistant", "content": reply.text}] if reply.text.strip() else []
    return said + [
        {
            "type": "function_call",
            "call_id": call.provider_id,
            "name": call.name,
            "arguments": json_text(call.arguments),
        }
        for call in reply.calls
    ]


def _sendable_items(items: list[JsonObject]) -> list[JsonObject]:
    kept = [item for item in items if not _is_empty(item)]
    # Reasoning is refused without the item that it led to.
    while kept and kept[-1]["type"] == "reasoning":
        kept.pop()
    return kept


def _is_empty(item: JsonObject) -> bool:
    parts = item.get("content") or ()
    match item["type"]:
        case "message":
            return all(part["type"] == "output_text" and not part["text"] for part in parts)
        case "reasoning":
            # With only an id, the API looks for a stored item, and nothing is stored.
            return not parts and not item.get("encrypted_content")
    return False


@kept_with_value
def function_tool(tool: ToolDefinition, *, strict: bool) -> JsonObject:
    return {
        "type": "function",
        "name": portable_name(tool.name),
        "description": tool.description,
        **schema_field("parameters", tool.input_schema, strict=strict),
    }


def schema_field(field: str, schema: JsonObject, *, strict: bool) -> JsonObject:
    lowered = openai_strict(schema) if strict else None
    # Left out, `strict` means true, under which a model fills in every optional argument.
    return {field: lowered or lower_schema(schema), "strict": lowered is not None}
