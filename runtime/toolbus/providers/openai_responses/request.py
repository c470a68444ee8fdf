"""A prompt as the body of a Responses request."""

import hashlib

from toolbus.providers.base import Prompt
from toolbus.providers.offer import own_tools, vendor_tools
from toolbus.providers.openai_responses.definitions import function_tool, schema_field
from toolbus.providers.openai_responses.items import build_input
from toolbus.providers.options import with_options
from toolbus.wire.base import JsonObject
from toolbus.wire.ids import portable_name
from toolbus.wire.models import ToolChoice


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
    if prompt.prefix.instructions.strip():
        body["instructions"] = prompt.prefix.instructions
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
