"""What a model is told when a call has no ordinary result: what happened, and what to try."""

from toolbus.wire.text import shorten

EMPTY_RESULT = "(no output)"
EMPTY_ERROR = "The tool refused the call and gave no reason. Try other arguments or another tool."
EXECUTOR_LOST = "The service running the tool stopped before it answered."
DID_NOT_FIT = "The result was left out, because the conversation has reached its size limit."

TRY_LATER = "Go on without it, or tell the user that the tool is unavailable."
TRY_OTHERWISE = "Try a different request or another tool, or tell the user."
CHECK_FIRST = (
    "The action may or may not have taken effect. Do not repeat it without checking, "
    "with a tool that reads or by asking the user."
)
DO_NOT_REPEAT = "It was not run. Do not ask again unless the user says so."


def crashed(error: str) -> str:
    return f"The tool failed unexpectedly ({shorten(error, 1000)})."


def ran_too_long(timeout: float) -> str:
    return f"The tool did not finish within {timeout:g} s."


def not_picked_up(queue_timeout: float) -> str:
    return f"No service took up the call within {queue_timeout:g} s."


def undeliverable(cause: str) -> str:
    return f"The call could not be sent to its tool ({shorten(cause, 500)})."


def run_ended(why: str) -> str:
    return f"The run ended ({why}) before this call finished."


def denied(by: str, reason: str) -> str:
    return f"{by or 'An approver'} denied this call" + (f": {reason}" if reason else ".")


def approval_expired(wait: float) -> str:
    return f"Nobody approved this call within {wait:g} s."
