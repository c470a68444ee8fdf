"""Taking up the calls that a model worker has screened."""

from collections.abc import Sequence

from toolbus.core import approvals, calls, delegation
from toolbus.core.closing import close
from toolbus.core.draft import Draft, size_of
from toolbus.core.state import Call, policy_of
from toolbus.wire.events import CallRequested
from toolbus.wire.inbox import Plan
from toolbus.wire.transcript import ModelCall

# What a call adds to a snapshot besides its plan, its arguments and its result.
CALL_OVERHEAD_BYTES = 1500


def room_needed(asked: Sequence[ModelCall], plans: Sequence[Plan]) -> int:
    """Arguments are held once in the call and once in its report."""
    return sum(
        2 * size_of(call) + (3 if plan.arguments else 1) * size_of(plan) + CALL_OVERHEAD_BYTES
        for call, plan in zip(asked, plans, strict=True)
    )


def open_call(
    draft: Draft, id: str, asked: ModelCall, plan: Plan, parent: str | None = None
) -> Call:
    """A call to a tool is left queued, for whoever publishes it."""
    run, arguments = draft.run, plan.arguments_or(asked.arguments)
    call = run.calls[id] = Call(
        id=id, plan=plan, arguments=arguments, attempt=1, parent=parent, requested_at=draft.now
    )
    draft.emit(
        CallRequested, call=id, turn=run.turn, tool=plan.tool, arguments=arguments, parent=parent
    )
    if plan.answer:
        close(draft, call, "error" if plan.refusal else "ok", plan.answer, plan.refusal)
    elif plan.route:
        calls.enqueue(draft, call)
    elif policy_of(call).approval:
        approvals.park(draft, call)
    else:
        delegation.start(draft, call)
    return call
