"""What an error of the Gemini API means."""

import re

from toolbus.providers.failures import Failure, Reason, describe, reason_of_status
from toolbus.wire.base import JsonObject

_OVERFLOW = re.compile(r"token count.*exceeds|input token count is|payload size exceeds", re.I)


def read_error(status: int | None, body: object, retry_after: float | None = None) -> Failure:
    """`status` is None for an error inside a stream."""
    body = body[0] if isinstance(body, list) and body else body
    error = body.get("error", body) if isinstance(body, dict) else body
    if not isinstance(error, dict):
        return Failure(reason_of_status(status), describe(status, error), retry_after=retry_after)
    if status is None and isinstance(error.get("code"), int):
        status = error["code"]
    details = [detail for detail in error.get("details") or () if isinstance(detail, dict)]
    for detail in details:
        if delay := re.fullmatch(r"(\d+(?:\.\d+)?)s", str(detail.get("retryDelay"))):
            retry_after = float(delay[1])
    said = describe(status, error.get("message") or error)
    return Failure(_reason(status, said, details), said, retry_after=retry_after)


def _reason(status: int | None, said: str, details: list[JsonObject]) -> Reason:
    reason = reason_of_status(status)
    causes = [str(detail.get("reason")) for detail in details]
    quotas = [str(v.get("quotaId")) for detail in details for v in detail.get("violations", ())]
    # A wrong key is a 400 here.
    if any(cause.startswith("API_KEY_") for cause in causes):
        return "auth"
    # A day's quota comes with a retry delay of seconds, which would not help.
    if "BILLING_DISABLED" in causes or any("PerDay" in quota for quota in quotas):
        return "quota"
    if reason == "rate_limited" and re.search(r"credits are depleted|spending cap", said):
        return "quota"
    return "context_overflow" if reason == "bad_request" and _OVERFLOW.search(said) else reason
