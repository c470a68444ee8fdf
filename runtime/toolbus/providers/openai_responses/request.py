"""A prompt as the body of a Responses request."""

import hashlib
import re

from toolbus.providers.base import Prompt
from toolbus.providers.history import replayed, sendable
from toolbus.providers.replies import json_text
from toolbus.providers.schemas import lower_schema
from toolbus.wire.base import JsonObject
from toolbus.wire.ids import portable_name
from toolbus.wire.tools import ToolDefinition
from toolbus.wire.transcript import Bundle, CallOutput, Entry, Reply, UserMessage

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
    if prompt.prefix.tools:
        body["tools"] = [_tool(tool) for tool in prompt.prefix.tools]
    if prompt.prefix.instructions.strip():
        body["instructions"] = prompt.prefix.instructions
    return body | {"input": [item for e in sendable(prompt, _VALID_ID) for item in _items(e)]}


def _tool(tool: ToolDefinition) -> JsonObject:
    return {
        "type": "function",
        "name": portable_name(tool.name),
        "description": tool.description,
        "parameters": lower_schema(tool.input_schema),
        # Left out, it means strict, under which a model fills in every optional argument.
        "strict": False,
    }


def _items(entry: Entry) -> list[JsonObject]:
    match entry:
        case UserMessage():
            return [{"role": "user", "content": entry.text}]
        case Bundle():
            return [_result(result) for result in entry.results]
        case Reply() if entry.raw:
            return _accepted(replayed(entry, "function_call", "call_id"))
        case Reply():
            return _rebuilt(entry)


def _result(result: CallOutput) -> JsonObject:
    # The API has no field that marks a failure.
    flag = "" if result.status == "ok" else f"[call status: {result.status}]\n"
    return {"type": "function_call_output", "call_id": result.call, "output": flag + result.content}


def _rebuilt(reply: Reply) -> list[JsonObject]:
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


def _accepted(items: list[JsonObject]) -> list[JsonObject]:
    kept = [item for item in items if not _is_hollow(item)]
    # Reasoning is refused without the item that it led to.
    while kept and kept[-1]["type"] == "reasoning":
        kept.pop()
    return kept


def _is_hollow(item: JsonObject) -> bool:
    parts = item.get("content") or ()
    match item["type"]:
        case "message":
            return all(part["type"] == "output_text" and not part["text"] for part in parts)
        case "reasoning":
            # With only an id, the API looks for a stored item, and nothing is stored.
            return not parts and not item.get("encrypted_content")
    return False
