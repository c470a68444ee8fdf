"""What an error of OpenAI or a compatible server means. Few of those servers give codes."""

import re

from toolbus.providers.failures import Failure
from toolbus.providers.openai_responses import errors as openai_errors

_OVERFLOW = re.compile(
    r"(max(imum)?|available|model's) (context|prompt|model) (length|size|window)"
    r"|context.length.exceeded|exceeds? (the )?context|(prompt|input) (is )?too long"
    r"|reduce the length of the messages|input token count.*exceeds|exceeded model token limit",
    re.I,
)
_WRONG_KEY = re.compile(r"(incorrect|invalid|valid) api key|api key not valid", re.I)
_WRONG_MODEL = re.compile(r"invalid model|not a valid model|model (does )?not exist", re.I)
_TOOLS_WITH_REASONING = re.compile(r"tools with reasoning_effort", re.I)


def read_error(status: int | None, error: object, retry_after: float | None = None) -> Failure:
    """`status` is None for an error that follows a 200."""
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
        # Groq answers 400 when the fault is in what the model wrote, which another try may mend.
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
