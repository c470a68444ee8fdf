"""A finished message as a completion."""

from collections.abc import Hashable

from toolbus.providers.base import Completion
from toolbus.providers.failures import Failure, unusable_stop
from toolbus.providers.replies import make_reply, read_call
from toolbus.providers.restated import call_identity, without_restated
from toolbus.wire.base import JsonObject
from toolbus.wire.models import ModelSpec
from toolbus.wire.transcript import Stop, Usage


def read_response(message: JsonObject, model: ModelSpec) -> Completion:
    stop = _stop(message["stop_reason"])
    blocks, calls = [], []
    content = without_restated(message["content"], _identity)
    for block in content:
        if block["type"] == "tool_use":
            cut_off = stop in ("truncated", "refused") and block is content[-1]
            call = read_call(
                block.get("id"), block.get("name"), block.get("input"), cut_off=cut_off
            )
            calls.append(call)
            block = block | {"input": call.arguments}
        blocks.append(block)
    reply = make_reply(model, blocks, text_of(blocks), calls)
    return Completion(reply, stop, _usage(message.get("usage") or {}))


def text_of(blocks: list[JsonObject]) -> str:
    return "".join(block["text"] for block in blocks if block["type"] == "text")


def _identity(block: JsonObject) -> Hashable:
    if block["type"] != "tool_use":
        return None
    return call_identity(block.get("id"), block.get("name"), block.get("input"))


def _stop(reason: str | None) -> Stop:
    match reason:
        case "end_turn" | "stop_sequence" | "tool_use":
            return "done"
        case "pause_turn" | "compaction":
            return "paused"
        case "max_tokens":
            return "truncated"
        case "refusal":
            return "refused"
        case "model_context_window_exceeded":
            raise Failure("context_overflow", "the reply filled the model's context window")
        case "schema_enforcement_failed" | "server_timeout" | None:
            raise Failure("provider_error", f"the reply was given up (stop reason: {reason})")
    raise unusable_stop(reason)


def _usage(usage: JsonObject) -> Usage:
    read = usage.get("cache_read_input_tokens") or 0
    written = usage.get("cache_creation_input_tokens") or 0
    return Usage(
        input_tokens=(usage.get("input_tokens") or 0) + read + written,
        output_tokens=usage.get("output_tokens") or 0,
        cache_read_tokens=read,
        cache_write_tokens=written,
        reasoning_tokens=(usage.get("output_tokens_details") or {}).get("thinking_tokens") or 0,
    )
