"""Builds the body of a Messages request from a prompt and its transcript."""

import re
from collections.abc import Sequence

from toolbus.providers.anthropic_messages.thinking import (
    first_with_thinking,
    hash_prefix,
    is_thinking,
)
from toolbus.providers.base import Prompt
from toolbus.providers.requests import (
    found_tools,
    loads_tools,
    own_tools,
    plain_text,
    replayed,
    sendable,
    signs_history,
    vendor_tools,
    with_options,
    with_output_schema,
)
from toolbus.providers.schemas import lower_schema
from toolbus.providers.strict.dialects import anthropic_strict_together
from toolbus.wire.base import JsonObject
from toolbus.wire.derived import kept_with_value
from toolbus.wire.ids import portable_name
from toolbus.wire.tools import ToolDefinition
from toolbus.wire.transcript import Attachment, Bundle, CallOutput, Entry, Reply, UserMessage

# The API requires a limit. This one leaves room to think, and fits an unstreamed request's time.
DEFAULT_MAX_TOKENS = 16_384
# The most that various models can write. A request for more is refused.
_OUTPUT_LIMITS = (64_000, 128_000)

_VALID_ID = re.compile(r"[A-Za-z0-9_-]+")
_SERVER_CALLS = ("server_tool_use", "mcp_tool_use")


def build_request(
    prompt: Prompt, *, with_thinking: bool = True, in_cloud: bool = False
) -> JsonObject:
    ours = own_tools(prompt)
    output, strict = anthropic_strict_together(
        prompt.output_schema, [tool.input_schema if prompt.strict else None for tool in ours]
    )
    tools = [*map(_tool, ours, strict), *vendor_tools(prompt)]
    tools += [
        _tool(tool, None) | {"defer_loading": True}
        for tool in found_tools(prompt, prompt.transcript)
    ]
    system = [text_block(prompt.prefix.instructions)] if prompt.prefix.instructions.strip() else []
    body: JsonObject = {
        "model": prompt.model_name,
        "max_tokens": prompt.max_output_tokens or _default_max_tokens(prompt.model.options),
        "stream": prompt.stream,
        "cache_control": {"type": "ephemeral"},
    }
    if output:
        body["output_config"] = {"format": {"type": "json_schema", "schema": output}}
    elif prompt.output_schema is not None:
        # The API's structured output has no lenient form.
        system.append(text_block(with_output_schema("", prompt.output_schema)))
    shared = _shared_parts(prompt, tools, system)
    if run_instructions := prompt.prefix.run_instructions:
        system.append(text_block(run_instructions))
    if tools:
        body["tools"] = tools
        if (choice := _choice(prompt)) != {"type": "auto"}:
            body["tool_choice"] = choice
    if system:
        body["system"] = system
    options = prompt.model.options
    is_bound = signs_history(prompt.model.name) and any(
        isinstance(entry, Reply) and entry.prefix_hash for entry in prompt.transcript
    )
    bound_to = hash_prefix(with_options(body, options)) if is_bound else None
    body = with_options(body | _history(prompt, bound_to, with_thinking=with_thinking), options)
    # The top-level `cache_control` caches one conversation. These further marks let conversations
    # share the prefix. They copy the first, as a short lifetime may not come before a long one.
    for part in shared if "cache_control" in body else ():
        part.setdefault("cache_control", body["cache_control"])
    # Bedrock and Vertex AI refuse the top-level mark. One on the last block does the same.
    if in_cloud and (mark := body.pop("cache_control", None)):
        blocks = body["messages"][-1]["content"]
        # Later requests use the same block, so the mark goes on a copy.
        blocks[-1] = blocks[-1] | {"cache_control": blocks[-1].get("cache_control", mark)}
    return body


def _default_max_tokens(options: JsonObject) -> int:
    """Thinking counts toward the limit, so a budget for it comes on top."""
    thinking = options.get("thinking")
    budget = thinking.get("budget_tokens") if isinstance(thinking, dict) else None
    if not isinstance(budget, int):
        return DEFAULT_MAX_TOKENS
    return min([budget + DEFAULT_MAX_TOKENS, *(most for most in _OUTPUT_LIMITS if most > budget)])


def _shared_parts(
    prompt: Prompt, tools: list[JsonObject], system: list[JsonObject]
) -> list[JsonObject]:
    """The last part of the agent's prefix, and the last before any tool that the run has added."""
    loaded = [part for part in (*tools, *system) if not part.get("defer_loading")]
    added = prompt.prefix.run_tools
    return [*(tools[: len(own_tools(prompt)) - added][-1:] if added else ()), *loaded[-1:]]


def _tool(tool: ToolDefinition, strict_schema: JsonObject | None) -> JsonObject:
    named = {"name": portable_name(tool.name), "description": tool.description}
    if strict_schema:
        return named | {"input_schema": strict_schema, "strict": True}
    return named | {"input_schema": _lowered_input(tool)}


@kept_with_value
def _lowered_input(tool: ToolDefinition) -> JsonObject:
    return lower_schema(tool.input_schema)


def _choice(prompt: Prompt) -> JsonObject:
    """Return `tool_choice`, which cannot express a subset of the tools."""
    # Leaving the other tools out instead would invalidate the cache and the thinking blocks.
    choice: JsonObject
    match prompt.tool_choice.mode, prompt.tool_choice.among:
        case ("none", _) | (_, ()):
            return {"type": "none"}
        case "required", (name,):
            choice = {"type": "tool", "name": portable_name(name)}
        case "required", _:
            choice = {"type": "any"}
        case _:
            choice = {"type": "auto"}
    return choice if prompt.parallel_calls else choice | {"disable_parallel_tool_use": True}


def _history(prompt: Prompt, prefix_hash: str | None, *, with_thinking: bool) -> JsonObject:
    """Return `messages`, and the `container` in which a call of the server's is waiting."""
    entries = list(sendable(prompt, _VALID_ID))
    loading = loads_tools(prompt)
    contents = [_blocks(entry, loading=loading) for entry in entries]
    for position in range(
        first_with_thinking(entries, prefix_hash) if with_thinking else len(entries)
    ):
        contents[position] = [block for block in contents[position] if not is_thinking(block)]
    waiting, abandoned = _open_server_calls(entries, contents)
    fields: JsonObject = {"messages": _messages(entries, contents, abandoned)}
    # A container expires, so it is named only while the API needs it.
    replies = (each for each in reversed(entries) if isinstance(each, Reply) and each.raw)
    if waiting and (container := next(filter(None, (each.container for each in replies)), None)):
        has_settings = isinstance(prompt.model.options.get("container"), dict)
        fields["container"] = {"id": container} if has_settings else container
    return fields


def _messages(
    entries: Sequence[Entry], contents: Sequence[list[JsonObject]], abandoned: set[str]
) -> list[JsonObject]:
    messages: list[JsonObject] = []
    for entry, blocks in zip(entries, contents, strict=True):
        role = "user"
        if isinstance(entry, Reply):
            role, blocks = "assistant", _sendable_blocks(blocks, abandoned)
        if messages and messages[-1]["role"] == role:
            messages[-1]["content"] += blocks
        elif blocks:
            messages.append({"role": role, "content": list(blocks)})
    return messages


def text_block(text: str) -> JsonObject:
    return {"type": "text", "text": text}


@kept_with_value
def _blocks(entry: Entry, *, loading: bool) -> list[JsonObject]:
    match entry:
        case UserMessage():
            return [*map(_attachment, entry.attachments), text_block(entry.text)]
        case Bundle():
            return [_result(result, loading=loading) for result in entry.results]
        case Reply():
            return replayed(entry, "tool_use", "id") if entry.raw else _blocks_without_raw(entry)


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


def _blocks_without_raw(reply: Reply) -> list[JsonObject]:
    return [text_block(reply.text if reply.text.strip() else "")] + [
        {"type": "tool_use", "id": call.provider_id, "name": call.name, "input": call.arguments}
        for call in reply.calls
    ]


def _open_server_calls(
    entries: Sequence[Entry], contents: Sequence[list[JsonObject]]
) -> tuple[set[str], set[str]]:
    """Return the server's calls that wait for a result, and those that will never get one,
    because a user or another provider spoke first."""
    waiting: set[str] = set()
    abandoned: set[str] = set()
    for entry, blocks in zip(entries, contents, strict=True):
        if isinstance(entry, Reply) and entry.raw:
            waiting |= {block["id"] for block in blocks if block["type"] in _SERVER_CALLS}
            waiting -= {block.get("tool_use_id") for block in blocks}
        elif not isinstance(entry, Bundle):
            abandoned |= waiting
    return waiting - abandoned, abandoned


def _sendable_blocks(blocks: list[JsonObject], abandoned: set[str]) -> list[JsonObject]:
    """Drop what the API sends but refuses back: empty text, abandoned calls, trailing thinking."""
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
    return is_thinking(block)
