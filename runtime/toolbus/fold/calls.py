"""Claims on tool calls, and the calls that wait for a person first."""

from toolbus.fold import sub_agents, texts
from toolbus.fold.commands import SendCall
from toolbus.fold.draft import Draft
from toolbus.fold.results import (
    ERROR_CHARS,
    close,
    close_as_failed,
    fingerprint_of,
    may_have_written,
    result_counts,
)
from toolbus.fold.state import CallState, policy_of
from toolbus.fold.timers import MAX_LAPSES, SUSPECT_AFTER, retry_delay
from toolbus.wire.events import (
    ApprovalDecided,
    ApprovalRequested,
    CallRequested,
    CallRetrying,
    CallStarted,
)
from toolbus.wire.inbox import Claim, Decision, Lease, Outcome, Plan, Result
from toolbus.wire.reports import CallFailure
from toolbus.wire.text import shorten
from toolbus.wire.tools import ToolPolicy
from toolbus.wire.transcript import ModelCall
from toolbus.wire.work import Resumption, ToolCall


def open_call(
    draft: Draft, id: str, asked: ModelCall, plan: Plan, parent: str | None = None
) -> CallState:
    """A call to a tool is left queued, for whoever publishes it."""
    run, arguments = draft.run, plan.arguments_or(asked.arguments)
    call = run.calls[id] = CallState(
        id=id, plan=plan, arguments=arguments, attempt=1, parent=parent, requested_at=draft.now
    )
    draft.emit(
        CallRequested, call=id, turn=run.turn, tool=plan.tool, arguments=arguments, parent=parent
    )
    if plan.answer:
        close(draft, call, "error" if plan.refusal else "ok", plan.answer, plan.refusal)
    elif plan.route:
        enqueue(draft, call)
    elif policy_of(call).approval:
        park(draft, call)
    else:
        sub_agents.start(draft, call)
    return call


# An executor ends a call itself at its timeout. This catches one that renews instead.
OVERRUN_GRACE = 10.0
REMEMBERED_NONCES = 16

_REFUSALS: dict[Outcome, CallFailure] = {
    "error": "tool_error",
    "invalid": "invalid_arguments",
    "refused": "check_failed",
}


def publish(draft: Draft, call: CallState) -> None:
    assert call.plan.route is not None
    resumption = None
    if step := call.step:
        results = (draft.run.calls[child].output for child in step.children)
        resumption = Resumption(state=step.state, results=tuple(filter(None, results)))
    record = ToolCall(
        id=call.id,
        attempt=call.attempt,
        inbox_partition=draft.place.partition,
        context=draft.run.message.context,
        expires_at=call.due,
        workers_lost=call.lapses or None,
        tool=call.plan.tool,
        arguments=call.arguments,
        claim=policy_of(call).needs_claim,
        folder=draft.conversation.folder if call.plan.offload else None,
        resumption=resumption,
    )
    draft.commands.append(SendCall(call.plan.route, record))


def enqueue(draft: Draft, call: CallState) -> None:
    call.enter("queued", draft.after(policy_of(call).queue_timeout))
    call.queued_at, call.waited = draft.now, None


def send_again(draft: Draft, call: CallState) -> None:
    """The new attempt's number voids whatever is still on its way about the old one."""
    call.attempt += 1
    enqueue(draft, call)
    publish(draft, call)


def start(draft: Draft, call: CallState, holder: Claim | Lease) -> None:
    call.hold(holder.nonce, holder.worker)
    call.starts += 1
    call.loss_counted = False
    if isinstance(holder, Claim) and policy_of(call).repeatable:
        call.granted = (*call.granted, holder.nonce)[-REMEMBERED_NONCES:]
    elapsed = holder.elapsed if isinstance(holder, Lease) else 0
    call.waited = max(draft.now - elapsed - call.queued_at, 0)
    draft.emit(CallStarted, call=call.id, attempts=call.starts)


def adopt_stricter(call: CallState, view: ToolPolicy) -> None:
    known = policy_of(call)
    if view == known:
        return
    effects = ("read", "write", "irreversible")
    merged = view.model_copy(
        update={
            "effect": max(known.effect, view.effect, key=effects.index),
            "idempotent": known.repeatable and view.repeatable,
            "approval": known.approval or view.approval,
        }
    )
    call.plan = call.plan.model_copy(update={"policy": merged})


def on_lease(draft: Draft, call: CallState, lease: Lease) -> None:
    policy = policy_of(call)
    if call.awaits(lease.attempt) and not policy.needs_claim:
        start(draft, call, lease)
    elif not call.held_by(lease.nonce):
        draft.answer(lease, "stop")
    elif lease.elapsed > policy.timeout + OVERRUN_GRACE:
        draft.stop_holder(call)
        _fail(draft, call, "timeout", texts.ran_too_long(policy.timeout))
    else:
        call.renew()


def is_unstarted(call: CallState, attempt: int) -> bool:
    return call.attempt == attempt and call.phase in ("queued", "screening")


def on_inquiry(draft: Draft, call: CallState, claim: Claim) -> None:
    """A call that kills its worker before any lease is just delivered to the next worker.

    That worker asks before it touches the call, which lets the lost workers be counted.
    """
    is_new = claim.inquiry == "redelivered" and claim.nonce not in call.inquiries
    if is_new and is_unstarted(call, claim.attempt):
        call.inquiries = (*call.inquiries, claim.nonce)[-REMEMBERED_NONCES:]
        if call.loss_counted:
            call.loss_counted = False
        else:
            _count_redelivery(draft, call)
    is_wanted = is_unstarted(call, claim.attempt) and not call.output
    draft.answer(claim, "granted" if is_wanted else "refused")


def _count_redelivery(draft: Draft, call: CallState) -> None:
    call.lapses += 1
    if call.lapses >= MAX_LAPSES:
        close_as_failed(draft, call, "executor_lost", texts.EXECUTOR_LOST, texts.TRY_LATER)
    elif call.lapses == SUSPECT_AFTER and call.phase == "queued":
        # Only a new record can tell the executor to keep this call apart from other suspects.
        call.loss_counted = True
        send_again(draft, call)


def on_result(draft: Draft, call: CallState, result: Result) -> None:
    if not result_counts(draft, call, result, result.outcome):
        return
    if result.outcome not in ("invalid", "refused"):
        call.duration = result.duration
        if not call.held_by(result.nonce) and result.nonce not in call.granted:
            call.starts += 1
            call.waited = max(draft.now - call.queued_at - result.duration, 0)
    match result.outcome:
        case "ok":
            close(draft, call, "ok", result.content or texts.EMPTY_RESULT, result=result)
        case "error" | "invalid" | "refused":
            # The tool's own refusal says that this attempt changed nothing.
            call.enter("queued")
            close_as_failed(
                draft, call, _REFUSALS[result.outcome], result.content or texts.EMPTY_ERROR
            )
        case "crashed":
            _fail(draft, call, "crashed", texts.crashed(result.content))
        case "timeout":
            _fail(draft, call, "timeout", texts.ran_too_long(policy_of(call).timeout))
        case "interrupted":
            on_lapse(draft, call)


def on_lapse(draft: Draft, call: CallState) -> None:
    """A lost executor is not the tool's fault, so it uses up none of the tool's retries."""
    call.lapses += 1
    if policy_of(call).repeatable and call.lapses < MAX_LAPSES:
        _prepare_retry(draft, call, texts.EXECUTOR_LOST, 0)
        call.loss_counted = True
        send_again(draft, call)
    else:
        close_as_failed(draft, call, "executor_lost", texts.EXECUTOR_LOST, texts.TRY_LATER)


def on_queue_timeout(draft: Draft, call: CallState) -> None:
    waited = policy_of(call).queue_timeout
    close_as_failed(draft, call, "queue_timeout", texts.not_picked_up(waited), texts.TRY_LATER)


def _fail(draft: Draft, call: CallState, reason: CallFailure, cause: str) -> None:
    call.failures += 1
    policy = policy_of(call)
    if policy.repeatable and call.failures <= policy.retries:
        delay = retry_delay(call, call.failures)
        _prepare_retry(draft, call, cause, delay)
        call.enter("backoff", draft.now + delay)
    else:
        close_as_failed(draft, call, reason, cause, texts.TRY_OTHERWISE)


def _prepare_retry(draft: Draft, call: CallState, cause: str, delay: float) -> None:
    call.in_doubt = may_have_written(call)
    error = shorten(cause, ERROR_CHARS)
    draft.emit(CallRetrying, call=call.id, attempts=call.starts, error=error, delay=delay)


def on_claim(draft: Draft, call: CallState, claim: Claim) -> None:
    if not call.awaits(claim.attempt) or claim.arguments != call.arguments:
        draft.answer(claim, "refused")
        return
    if claim.policy:
        adopt_stricter(call, claim.policy)
    if call.in_doubt and not policy_of(call).repeatable:
        # The retry reached a release of the tool that is no longer idempotent.
        close_as_failed(draft, call, "executor_lost", texts.EXECUTOR_LOST)
        draft.answer(claim, "refused")
    elif not call.approved and (policy_of(call).approval or _repeats_unknown_write(draft, call)):
        park(draft, call)
        draft.answer(claim, "parked")
    else:
        start(draft, call, claim)
        draft.answer(claim, "granted")


def _repeats_unknown_write(draft: Draft, call: CallState) -> bool:
    doubted = draft.conversation.doubted
    return bool(doubted) and fingerprint_of(call) in doubted


def park(draft: Draft, call: CallState) -> None:
    call.enter("parked", draft.after(draft.run.message.agent.limits.approval_wait))
    call.parked_at = draft.now
    call.note = texts.REPEATS_UNKNOWN if _repeats_unknown_write(draft, call) else None
    draft.emit(ApprovalRequested, **dict(call.approval))


def on_decision(draft: Draft, call: CallState, decision: Decision) -> None:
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
        sub_agents.start(draft, call)
    elif decision.approve:
        send_again(draft, call)
    else:
        cause = texts.denied(decision.by, decision.reason)
        close_as_failed(draft, call, "denied", cause, texts.DO_NOT_REPEAT)


def on_approval_expired(draft: Draft, call: CallState) -> None:
    cause = texts.approval_expired(draft.run.message.agent.limits.approval_wait)
    close_as_failed(draft, call, "approval_expired", cause, texts.DO_NOT_REPEAT)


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
