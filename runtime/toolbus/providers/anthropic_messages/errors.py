"""What an error of the Messages API means."""

import re

from toolbus.providers.failures import Failure, Reason, describe, reason_of_status

_BY_TYPE: dict[str, Reason] = {
    "invalid_request_error": "bad_request",
    "authentication_error": "auth",
    "permission_error": "auth",
    "billing_error": "quota",
    "not_found_error": "model_not_found",
    "request_too_large": "context_overflow",
    "rate_limit_error": "rate_limited",
    "overloaded_error": "overloaded",
}

# These come as any other invalid request, and only their wording sets them apart.
_OVERFLOW = re.compile(r"prompt is too long|exceeds? (the )?context (limit|window)")
_NO_CREDIT = re.compile(r"credit balance is too low|reached your specified .*usage limits")


def read_error(status: int | None, body: object, retry_after: float | None) -> Failure:
    """`status` is None for an error inside a stream."""
    error = body.get("error") if isinstance(body, dict) else None
    if not isinstance(error, dict):
        return Failure(reason_of_status(status), describe(status, body), retry_after=retry_after)
    message = str(error.get("message") or error)
    details = error.get("details")
    code = str(details.get("error_code")) if isinstance(details, dict) else ""
    reason = reason_of_status(status)
    if status is None:
        reason = _BY_TYPE.get(str(error.get("type")), reason)
    if code.endswith("spend_limit_reached") or _NO_CREDIT.search(message):
        reason = "quota"
    elif reason == "bad_request" and _OVERFLOW.search(message):
        reason = "context_overflow"
    return Failure(reason, describe(status, message), retry_after=retry_after)
