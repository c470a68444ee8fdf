"""A finished answer as a completion."""

from collections.abc import Hashable

from toolbus.providers.base import Completion
from toolbus.providers.failures import Failure, ended_early, unusable_stop
from toolbus.providers.gemini.assembly import Assembly, text_of
from toolbus.providers.replies import make_reply, read_call
from toolbus.providers.restated import call_identity, without_restated
from toolbus.wire.base import JsonObject
from toolbus.wire.models import ModelSpec
from toolbus.wire.transcript import Stop, Usage

_REFUSED = {
    "BLOCKLIST",
    "ESCALATION",
    "LANGUAGE",
    "MODEL_ARMOR",
    "PROHIBITED_CONTENT",
    "PUP_LIMITED_DISABLED",
    "RECITATION",
    "SAFETY",
    "SPII",
}
_MALFORMED = {"MALFORMED_FUNCTION_CALL", "MALFORMED_RESPONSE", "UNEXPECTED_TOOL_CALL"}


def read_response(answer: Assembly, model: ModelSpec) -> Completion:
    stop = _stop(answer.ending)
    parts, calls = [], []
    stated = without_restated(answer.parts, _identity)
    for part in stated:
        if (given := part.get("functionCall")) is not None:
            cut_off = stop != "done" and part is stated[-1]
            call = read_call(given.get("id"), given.get("name"), given.get("args"), cut_off=cut_off)
            calls.append(call)
            if "args" in given:
                part = part | {"functionCall": given | {"args": call.arguments}}
        parts.append(part)
    reply = make_reply(model, parts, text_of(parts), calls)
    return Completion(reply, stop, _usage(answer.usages))


def _identity(part: JsonObject) -> Hashable:
    call = part.get("functionCall") or {}
    return call_identity(call.get("id"), call.get("name"), call.get("args"))


def _stop(ending: JsonObject) -> Stop:
    reason = ending.get("finishReason")
    if ending.get("blockReason") or reason in _REFUSED:
        return "refused"
    if reason == "STOP":
        return "done"
    # An answer still to be continued here has no token, or has used up its requests.
    if reason in ("MAX_TOKENS", "CONTINUATION"):
        return "truncated"
    if reason in _MALFORMED:
        detail = f"the model's reply was discarded ({reason}). {ending.get('finishMessage', '')}"
        advice = "If it lasts, simplify the tools' schemas or use another model."
        raise Failure("provider_error", detail, advice=advice)
    raise ended_early() if reason is None else unusable_stop(reason)


def _usage(usages: list[JsonObject]) -> Usage:
    def total(*fields: str) -> int:
        return sum(usage.get(field) or 0 for usage in usages for field in fields)

    return Usage(
        input_tokens=total("promptTokenCount", "toolUsePromptTokenCount"),
        output_tokens=total("candidatesTokenCount", "thoughtsTokenCount"),
        cache_read_tokens=total("cachedContentTokenCount"),
        reasoning_tokens=total("thoughtsTokenCount"),
    )
