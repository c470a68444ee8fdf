"""A small stand-in for an event that the bus has refused, so that readers meet no gap."""

from typing import Any

from toolbus.wire.events import CallFinished, Event, RunFinished
from toolbus.wire.reports import CallReport, RunResult
from toolbus.wire.text import shorten

KEPT_CHARS = 2000
KEPT_CALLS = 100
LEFT_OUT = {"(left out)": "too large for the events topic"}


def abridged(event: Event) -> Event:
    match event:
        case RunFinished():
            return event.model_copy(update={"result": _abridged_result(event.result)})
        case CallFinished():
            return event.model_copy(update={"report": _abridged_call(event.report)})
    return event.model_copy(update={name: _abridged_value(value) for name, value in event})


def _abridged_result(result: RunResult) -> RunResult:
    changes: dict[str, Any] = {"calls": list(map(_abridged_call, result.calls[-KEPT_CALLS:]))}
    if _abridged_value(result.output) != result.output:
        changes |= {
            "status": "failed",
            "reason": "undeliverable",
            "output": None,
            "message": (
                f"The run ended as {result.status}, but its result is too large for the events "
                "topic. What it did stays done. `toolbus doctor` checks the topics."
            ),
        }
    return result.model_copy(update=changes)


def _abridged_call(call: CallReport) -> CallReport:
    return call.model_copy(update={"arguments": _abridged_value(call.arguments)})


def _abridged_value(value: Any) -> Any:
    if isinstance(value, str):
        return shorten(value, KEPT_CHARS)
    return LEFT_OUT if isinstance(value, dict) and len(str(value)) > KEPT_CHARS else value
