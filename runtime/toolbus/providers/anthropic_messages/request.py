"""A prompt as the body of a Messages request."""

from toolbus.providers.anthropic_messages.messages import build_messages, text_block
from toolbus.providers.base import Prompt
from toolbus.providers.instructions import with_output_schema
from toolbus.providers.offer import found_tools, own_tools, vendor_tools
from toolbus.providers.options import with_options
from toolbus.providers.schemas import lower_schema
from toolbus.providers.strict.dialects import anthropic_strict_together
from toolbus.wire.base import JsonObject
from toolbus.wire.ids import portable_name
from toolbus.wire.tools import ToolDefinition

# The API requires a limit. This one leaves room to think, and fits an unstreamed request's time.
DEFAULT_MAX_TOKENS = 16_384


def build_request(prompt: Prompt) -> JsonObject:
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
        "max_tokens": prompt.max_output_tokens or DEFAULT_MAX_TOKENS,
        "stream": prompt.stream,
        "cache_control": {"type": "ephemeral"},
    }
    if output:
        body["output_config"] = {"format": {"type": "json_schema", "schema": output}}
    elif prompt.output_schema is not None:
        # The API's structured output has no lenient form.
        system.append(text_block(with_output_schema("", prompt.output_schema)))
    if tools:
        body["tools"] = tools
        if (choice := _choice(prompt)) != {"type": "auto"}:
            body["tool_choice"] = choice
    if system:
        body["system"] = system
    body = with_options(body | {"messages": build_messages(prompt)}, prompt.model.options)
    # The mark at the top follows one conversation. This one lets all of them share the prefix,
    # and is a copy because a short lifetime may not come before a long one.
    shared = [part for part in (*tools, *system) if not part.get("defer_loading")]
    if shared and "cache_control" in body:
        shared[-1].setdefault("cache_control", body["cache_control"])
    return body


def _tool(tool: ToolDefinition, strict_schema: JsonObject | None) -> JsonObject:
    named = {"name": portable_name(tool.name), "description": tool.description}
    if strict_schema:
        return named | {"input_schema": strict_schema, "strict": True}
    return named | {"input_schema": lower_schema(tool.input_schema)}


def _choice(prompt: Prompt) -> JsonObject:
    """A subset has no form here, and leaving tools out would void the cache and the thinking."""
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
