"""Taking up the calls that a model worker has screened."""

from toolbus.core import approvals, calls, delegation
from toolbus.core.closing import close
from toolbus.core.draft import Draft
from toolbus.core.state import Call, policy_of
from toolbus.wire.events import CallRequested
from toolbus.wire.inbox import Plan
from toolbus.wire.transcript import ModelCall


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
