"""What an error of the Responses API means."""

import re

from toolbus.providers.failures import Failure, Reason, describe, reason_of_status
from toolbus.wire.base import JsonObject

_BY_CODE: dict[str, Reason] = {
    "invalid_api_key": "auth",
    "model_not_found": "model_not_found",
    "context_length_exceeded": "context_overflow",
    "insufficient_quota": "quota",
    "billing_hard_limit_reached": "quota",
    "billing_not_active": "quota",
    "rate_limit_exceeded": "rate_limited",
    "server_is_overloaded": "overloaded",
    "slow_down": "overloaded",
}

# Servers that copy the API have no common code for it.
_OVERFLOW = re.compile(
    r"exceed.{0,30} context|maximum (context|prompt) length|prompt (is )?too long"
)


def read_error(status: int | None, error: object, retry_after: float | None = None) -> Failure:
    """`status` is None for an error inside a stream or a failed response."""
    if not isinstance(error, dict):
        return Failure(reason_of_status(status), describe(status, error), retry_after=retry_after)
    reason = _BY_CODE.get(str(error.get("code"))) or _BY_CODE.get(str(error.get("type")))
    if reason is None:
        reason = "bad_request" if not status and _is_final(error) else reason_of_status(status)
    message = str(error.get("message") or error)
    if reason == "bad_request" and _OVERFLOW.search(message):
        reason = "context_overflow"
    return Failure(reason, describe(status, message), retry_after=retry_after)


def is_policy_block(error: JsonObject) -> bool:
    return str(error.get("code")).endswith(("_policy", "_policy_violation"))


def _is_final(error: JsonObject) -> bool:
    """Whether the request itself is at fault, so that sending it again cannot help."""
    code = str(error.get("code"))
    return (
        error.get("type") == "invalid_request_error"
        or code.startswith(("invalid_", "data_residency_"))
        or "image" in code
        or is_policy_block(error)
    )
