"""A prompt as the body of a Chat Completions request."""

import hashlib

from toolbus.providers.base import Prompt
from toolbus.providers.instructions import with_output_schema
from toolbus.providers.openai_chat.dialect import Dialect
from toolbus.providers.openai_chat.messages import build_messages
from toolbus.providers.options import with_options
from toolbus.providers.schemas import lower_schema
from toolbus.providers.strict import openai_strict
from toolbus.wire.base import JsonObject
from toolbus.wire.ids import portable_name
from toolbus.wire.tools import ToolDefinition


def build_request(prompt: Prompt, url: str) -> JsonObject:
    dialect = Dialect.of(url, prompt.model_name)
    body: JsonObject = {"model": prompt.model_name, "stream": prompt.stream}
    # Mistral refuses the field, and reports usage unasked.
    if prompt.stream and not dialect.is_at("mistral.ai"):
        body["stream_options"] = {"include_usage": True}
    if prompt.max_output_tokens:
        limit = "max_completion_tokens" if dialect.has_openai_model else "max_tokens"
        body[limit] = prompt.max_output_tokens
    body |= _caching(prompt, dialect) | _tool_fields(prompt, dialect)
    instructions = prompt.prefix.instructions
    if prompt.output_schema is not None:
        body |= _format(prompt.output_schema, dialect, has_tools="tools" in body)
        if not dialect.has_openai_model:
            # Other servers may turn the schema into a grammar, and never show it to the model.
            instructions = with_output_schema(instructions, prompt.output_schema)
    system = [{"role": "system", "content": instructions}] if instructions.strip() else []
    body["messages"] = system + build_messages(prompt, dialect)
    return with_options(body, prompt.model.options)


def _caching(prompt: Prompt, dialect: Dialect) -> JsonObject:
    """Elsewhere caching is automatic, and an unknown field may be refused."""
    if dialect.is_openai:
        return {"prompt_cache_key": hashlib.sha256(prompt.prefix.agent.encode()).hexdigest()[:32]}
    if dialect.is_at("openrouter.ai") and dialect.model.startswith("anthropic/"):
        return {"cache_control": {"type": "ephemeral"}}
    return {}


def _tool_fields(prompt: Prompt, dialect: Dialect) -> JsonObject:
    replaced = {_name_of(tool) for tool in prompt.model.tools}
    ours = [tool for tool in prompt.prefix.tools if portable_name(tool.name) not in replaced]
    tools = [*(_tool(tool, strict=prompt.strict) for tool in ours), *prompt.model.tools]
    if not tools:
        return {}
    fields: JsonObject = {"tools": tools} | _choice(prompt, tools, dialect)
    return fields if prompt.parallel_calls else fields | {"parallel_tool_calls": False}


def _choice(prompt: Prompt, tools: list[JsonObject], dialect: Dialect) -> JsonObject:
    mode, among = prompt.tool_choice.mode, prompt.tool_choice.among
    if mode == "none" or among == ():
        return {"tool_choice": "none"}
    plain = {} if mode == "auto" else {"tool_choice": mode}
    if among is None:
        return plain
    names = {portable_name(name) for name in among}
    allowed = [tool for tool in tools if _name_of(tool) in names]
    if not dialect.is_openai:
        # Costs a cache miss, but other servers refuse or silently ignore a choice by name.
        return {"tools": allowed} | plain
    named = [{"type": tool["type"], tool["type"]: {"name": _name_of(tool)}} for tool in allowed]
    if mode == "required" and len(named) == 1:
        return {"tool_choice": named[0]}
    subset = {"mode": mode, "tools": named}
    return {"tool_choice": {"type": "allowed_tools", "allowed_tools": subset}}


def _name_of(tool: JsonObject) -> object:
    return (tool.get("function") or tool.get("custom") or tool).get("name")


def _tool(tool: ToolDefinition, *, strict: bool) -> JsonObject:
    function: JsonObject = {"name": portable_name(tool.name), "description": tool.description}
    if strict and (schema := openai_strict(tool.input_schema)):
        function |= {"parameters": schema, "strict": True}
    else:
        function["parameters"] = lower_schema(tool.input_schema)
    return {"type": "function", "function": function}


def _format(schema: JsonObject, dialect: Dialect, *, has_tools: bool) -> JsonObject:
    if has_tools and not dialect.has_openai_model:
        # Other servers refuse the pair, or enforce the format so that no tool can be called.
        return {}
    if dialect.is_at("deepseek.com"):
        return {"response_format": {"type": "json_object"}}
    strict = openai_strict(schema)
    wanted = {"name": "answer", "schema": strict or lower_schema(schema), "strict": bool(strict)}
    return {"response_format": {"type": "json_schema", "json_schema": wanted}}
