"""Taking up the calls that a model worker has screened."""

from collections.abc import Sequence

from pydantic import TypeAdapter

from toolbus.core import approvals, calls, delegation
from toolbus.core.closing import close
from toolbus.core.draft import Draft
from toolbus.core.state import Call, policy_of
from toolbus.wire.events import CallRequested
from toolbus.wire.inbox import Plan
from toolbus.wire.transcript import ModelCall

# What a call adds to a snapshot besides its plan, its arguments and its result.
CALL_OVERHEAD_BYTES = 1500

_CALLS, _PLANS = TypeAdapter(tuple[ModelCall, ...]), TypeAdapter(tuple[Plan, ...])


def room_needed(asked: Sequence[ModelCall], plans: Sequence[Plan]) -> int:
    """Arguments are held once in the call and once in its report."""
    if not asked:
        return 0
    copies = 3 if any(plan.arguments for plan in plans) else 1
    sizes = len(_CALLS.dump_json(tuple(asked))), len(_PLANS.dump_json(tuple(plans)))
    return 2 * sizes[0] + copies * sizes[1] + CALL_OVERHEAD_BYTES * len(asked)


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
