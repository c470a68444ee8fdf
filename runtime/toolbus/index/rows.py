"""What the index lists."""

from toolbus.core.view import RunView
from toolbus.wire.base import JsonObject, Value
from toolbus.wire.events import ApprovalRequested
from toolbus.wire.reports import CallReport, RunStatus
from toolbus.wire.text import shorten
from toolbus.wire.transcript import Usage

INPUT_CHARS = 200


class RunSummary(Value):
    id: str
    conversation: str
    agent: str
    status: RunStatus
    reason: str | None = None
    input: str
    """Its start."""
    submitted_at: float
    finished_at: float | None = None
    turns: int
    calls: int
    usage: Usage
    parent: str | None = None
    """The call of another agent that started it."""


class OpenApproval(Value):
    id: str
    """Of the call."""
    run: str
    agent: str | None = None
    tool: str
    arguments: JsonObject
    context: JsonObject
    requested_at: float
    expires_at: float
    note: str | None = None


class Trajectory(CallReport):
    """One call, with the run that made it."""

    run: str
    conversation: str
    agent: str


def summary_of(view: RunView) -> RunSummary | None:
    """None if retention has removed the run's first event, and its last has yet to come."""
    result, first, last = view.result(), view.submitted, view.last
    if result is None or last is None:
        return None
    return RunSummary(
        id=result.id,
        conversation=result.conversation,
        agent=result.agent,
        status=result.status,
        reason=result.reason,
        input=shorten(first.input, INPUT_CHARS) if first else "",
        submitted_at=(first or last).at,
        finished_at=last.at if view.final else None,
        turns=result.turns,
        calls=len(result.calls),
        usage=result.usage,
        parent=first.parent if first else None,
    )


def open_approval(view: RunView, request: ApprovalRequested) -> OpenApproval:
    first = view.submitted
    return OpenApproval(
        id=request.call,
        run=request.run,
        agent=first.agent if first else None,
        tool=request.tool,
        arguments=request.arguments,
        context=first.context if first else {},
        requested_at=request.at,
        expires_at=request.expires_at,
        note=request.note,
    )


def trajectories(view: RunView) -> list[Trajectory]:
    run = view.result()
    if run is None:
        return []
    return [
        Trajectory(**dict(call), run=run.id, conversation=run.conversation, agent=run.agent)
        for call in run.calls
    ]
