"""Claims on tool calls, and the calls that wait for a person first."""

from toolbus.core import advice, calls, delegation
from toolbus.core.closing import abandon, fingerprint_of
from toolbus.core.draft import Draft
from toolbus.core.state import Call, policy_of
from toolbus.wire.events import ApprovalDecided, ApprovalRequested
from toolbus.wire.inbox import Claim, Decision


def on_claim(draft: Draft, call: Call, claim: Claim) -> None:
    if not call.awaits(claim.attempt) or claim.arguments != call.arguments:
        draft.answer(claim, "refused")
        return
    if claim.policy:
        calls.adopt_stricter(call, claim.policy)
    if call.in_doubt and not policy_of(call).repeatable:
        # The retry reached a release of the tool that is no longer idempotent.
        abandon(draft, call, "executor_lost", advice.EXECUTOR_LOST)
        draft.answer(claim, "refused")
    elif not call.approved and (policy_of(call).approval or _repeats_a_doubt(draft, call)):
        park(draft, call)
        draft.answer(claim, "parked")
    else:
        calls.start(draft, call, claim)
        draft.answer(claim, "granted")


def _repeats_a_doubt(draft: Draft, call: Call) -> bool:
    doubted = draft.conversation.doubted
    return bool(doubted) and fingerprint_of(call) in doubted


def park(draft: Draft, call: Call) -> None:
    call.enter("parked", draft.after(draft.run.message.agent.limits.approval_wait))
    call.parked_at = draft.now
    call.note = advice.REPEATS_UNKNOWN if _repeats_a_doubt(draft, call) else None
    draft.emit(ApprovalRequested, **dict(call.approval))


def on_decision(draft: Draft, call: Call, decision: Decision) -> None:
    if call.phase != "parked":
        return
    call.approved, call.decided_by = decision.approve, decision.by
    call.decision_reason = decision.reason or None
    draft.emit(
        ApprovalDecided,
        call=call.id,
        approved=decision.approve,
        by=decision.by,
        reason=decision.reason,
    )
    if decision.approve and call.plan.agent:
        delegation.start(draft, call)
    elif decision.approve:
        calls.send_again(draft, call)
    else:
        cause = advice.denied(decision.by, decision.reason)
        abandon(draft, call, "denied", cause, advice.DO_NOT_REPEAT)


def on_expiry(draft: Draft, call: Call) -> None:
    cause = advice.approval_expired(draft.run.message.agent.limits.approval_wait)
    abandon(draft, call, "approval_expired", cause, advice.DO_NOT_REPEAT)


def keep_run_clock(draft: Draft) -> None:
    """A run's duration stands still while any of its calls waits for a person."""
    run = draft.run
    parked = any(
        call.phase == "parked" or (call.delegation and call.delegation.waiting)
        for call in run.calls.values()
    )
    if parked and run.parked_since is None:
        run.parked_since = draft.now
    elif not parked and run.parked_since is not None:
        run.deadline += draft.now - run.parked_since
        run.parked_since = None
        run.epoch += 1
