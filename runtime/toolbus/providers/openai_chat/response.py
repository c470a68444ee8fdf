"""Reads a chat completion as a `Completion`, and a server's error as a `Failure`."""

import re
from collections.abc import Hashable

from toolbus.providers.base import Completion
from toolbus.providers.failures import Failure, unusable_stop
from toolbus.providers.openai_responses import response as openai_errors
from toolbus.providers.replies import (
    call_identity,
    make_reply,
    read_call,
    replayable,
    without_repeats,
)
from toolbus.wire.agents import ModelSpec
from toolbus.wire.base import JsonObject
from toolbus.wire.transcript import ModelCall, Stop, Usage

# Few compatible servers give error codes, so errors are also recognised by their wording.
_OVERFLOW = re.compile(
    r"(max(imum)?|available|model's) (context|prompt|model) (length|size|window)"
    r"|context.length.exceeded|exceeds? (the )?context|(prompt|input) (is )?too long"
    r"|reduce the length of the messages|input token count.*exceeds|exceeded model token limit",
    re.I,
)
_WRONG_KEY = re.compile(r"(incorrect|invalid|valid) api key|api key not valid", re.I)
_WRONG_MODEL = re.compile(r"invalid model|not a valid model|model (does )?not exist", re.I)
_TOOLS_WITH_REASONING = re.compile(r"tools with reasoning_effort", re.I)


def read_response(response: JsonObject, model: ModelSpec) -> Completion:
    # A gateway has sent its 200 before it learns that the model failed.
    if error := response.get("error") or response["choices"][0].get("error"):
        raise read_error(None, error)
    choice = response["choices"][0]
    stop = _stop(choice.get("finish_reason"))
    message = choice["message"] | {"role": "assistant"}
    given = without_repeats(message.get("tool_calls") or (), _identity)
    if (legacy := message.pop("function_call", None)) and not given:
        given = [{"function": legacy}]
    read = [_call(call, cut_off=stop != "done" and call is given[-1]) for call in given]
    if read:
        message["tool_calls"] = [raw for raw, _ in read]
    reply = make_reply(model, message, text_of(message), [call for _, call in read])
    stop = "refused" if message.get("refusal") else stop
    return Completion(reply, stop, _usage(response.get("usage") or {}))


def text_of(message: JsonObject) -> str:
    """Return the text of a message or a delta, without any thinking among its parts."""
    content = message.get("content") or ""
    if isinstance(content, list):
        content = "".join(part["text"] for part in content if part.get("type") == "text")
    return "".join([content, message.get("refusal") or ""])


def _identity(given: JsonObject) -> Hashable:
    if custom := given.get("custom"):
        return call_identity(given.get("id"), custom.get("name"), {"input": custom.get("input")})
    function = given.get("function") or {}
    return call_identity(given.get("id"), function.get("name"), function.get("arguments"))


def _call(given: JsonObject, *, cut_off: bool) -> tuple[JsonObject, ModelCall]:
    """Return the call twice: in a form that can be sent back, and as a `ModelCall`."""
    if custom := given.get("custom"):
        text = {"input": custom.get("input") or ""}
        call = read_call(given.get("id"), custom.get("name"), text, cut_off=cut_off)
        return given | {"type": "custom"}, call
    function = given.get("function") or {}
    spelling = function.get("arguments")
    call = read_call(given.get("id"), function.get("name"), spelling, cut_off=cut_off)
    spelling = replayable(spelling, call)
    return given | {"type": "function", "function": function | {"arguments": spelling}}, call


def _stop(reason: object) -> Stop:
    match reason:
        case "stop" | "tool_calls" | "function_call":
            return "done"
        case None | "" | "eos" | "eos_token" | "end_turn" | "stop_sequence" | "tool_use":
            return "done"
        case "length" | "max_tokens":
            return "truncated"
        case "content_filter" | "refusal" | "sensitive":
            return "refused"
        case "model_length" | "model_context_window_exceeded":
            raise Failure("context_overflow", "the reply filled the model's context")
        case "insufficient_system_resource":
            raise Failure("overloaded", "the server ran out of resources during the reply")
        case "error" | "abort" | "network_error":
            raise Failure("provider_error", f"the server gave up on the reply ({reason})")
    raise unusable_stop(reason)


def _usage(usage: JsonObject) -> Usage:
    read, written = usage.get("prompt_tokens") or 0, usage.get("completion_tokens") or 0
    cache = usage.get("prompt_tokens_details") or {}
    reasoning = (usage.get("completion_tokens_details") or {}).get("reasoning_tokens")
    # xAI and Gemini leave reasoning out of completion_tokens, but not out of the total.
    unlisted = max((usage.get("total_tokens") or 0) - read - written, 0)
    cached = usage.get("prompt_cache_hit_tokens") or usage.get("cached_tokens") or 0
    return Usage(
        input_tokens=read,
        output_tokens=written + unlisted,
        cache_read_tokens=cache.get("cached_tokens") or cached,
        cache_write_tokens=cache.get("cache_write_tokens") or 0,
        reasoning_tokens=reasoning or usage.get("reasoning_tokens") or unlisted,
    )


def read_error(status: int | None, error: object, retry_after: float | None = None) -> Failure:
    """Classify an error. `status` is None for an error that follows an HTTP 200."""
    if isinstance(error, list) and error and isinstance(error[0], dict):
        error = error[0].get("error", error[0])
    if not isinstance(error, dict):
        error = {"message": error or "no explanation"}
    # OpenRouter's own message only says that its provider failed.
    upstream = metadata.get("raw") if isinstance(metadata := error.get("metadata"), dict) else None
    said = ": ".join(str(s) for s in (error.get("message") or error.get("detail"), upstream) if s)
    codes = (error.get("status_code"), error.get("code"))
    status = status or next((c for c in codes if isinstance(c, int) and 400 <= c < 600), None)
    failure = openai_errors.read_error(status, error | {"message": said}, retry_after)
    if error.get("code") in ("tool_use_failed", "json_validate_failed", "output_parse_failed"):
        # Groq answers 400 when the fault is in what the model wrote, which a retry may fix.
        advice = "If it lasts, simplify the tools' schemas or use another model."
        return Failure("provider_error", failure.detail, advice=advice)
    return _by_wording(failure) if failure.reason in ("bad_request", "provider_error") else failure


def _by_wording(failure: Failure) -> Failure:
    said = failure.detail
    if _OVERFLOW.search(said):
        return Failure("context_overflow", said)
    if failure.reason != "bad_request":
        return failure
    if _WRONG_KEY.search(said):
        return Failure("auth", said)
    if _WRONG_MODEL.search(said):
        return Failure("model_not_found", said)
    if _TOOLS_WITH_REASONING.search(said):
        advice = "Use the openai: prefix, or set reasoning_effort to 'none' in the model's options."
        return Failure("bad_request", said, advice=advice)
    return failure
