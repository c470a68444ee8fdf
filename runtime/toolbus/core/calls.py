"""A tool call on its way to an executor and back, through leases and retries."""

from toolbus.core import advice
from toolbus.core.backoff import MAX_LAPSES, SUSPECT_AFTER, retry_delay
from toolbus.core.closing import ERROR_CHARS, SUMMARY_CHARS, abandon, close, may_have_written
from toolbus.core.commands import DeleteBlobs, SendCall
from toolbus.core.draft import Draft
from toolbus.core.state import Call, policy_of
from toolbus.wire.events import CallRetrying, CallStarted, LateResult
from toolbus.wire.ids import run_of, stamp_of
from toolbus.wire.inbox import Claim, Lease, Outcome, Report, Result
from toolbus.wire.reports import CallFailure
from toolbus.wire.text import shorten
from toolbus.wire.tools import ToolPolicy
from toolbus.wire.work import Resumption, ToolCall

# An executor ends a call itself at its timeout. This catches one that renews instead.
OVERRUN_GRACE = 10.0
REMEMBERED_NONCES = 16

_REFUSALS: dict[Outcome, CallFailure] = {
    "error": "tool_error",
    "invalid": "invalid_arguments",
    "refused": "check_failed",
}


def publish(draft: Draft, call: Call) -> None:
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


def enqueue(draft: Draft, call: Call) -> None:
    call.enter("queued", draft.after(policy_of(call).queue_timeout))
    call.queued_at, call.waited = draft.now, None


def send_again(draft: Draft, call: Call) -> None:
    """The new attempt's number voids whatever is still on its way about the old one."""
    call.attempt += 1
    enqueue(draft, call)
    publish(draft, call)


def start(draft: Draft, call: Call, holder: Claim | Lease) -> None:
    call.hold(holder.nonce, holder.worker)
    call.starts += 1
    call.loss_counted = False
    if isinstance(holder, Claim) and policy_of(call).repeatable:
        call.granted = (*call.granted, holder.nonce)[-REMEMBERED_NONCES:]
    elapsed = holder.elapsed if isinstance(holder, Lease) else 0
    call.waited = max(draft.now - elapsed - call.queued_at, 0)
    draft.emit(CallStarted, call=call.id, attempts=call.starts)


def adopt_stricter(call: Call, view: ToolPolicy) -> None:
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


def on_lease(draft: Draft, call: Call, lease: Lease) -> None:
    policy = policy_of(call)
    if call.awaits(lease.attempt) and not policy.needs_claim:
        start(draft, call, lease)
    elif not call.held_by(lease.nonce):
        draft.answer(lease, "stop")
    elif lease.elapsed > policy.timeout + OVERRUN_GRACE:
        draft.stop_holder(call)
        _fail(draft, call, "timeout", advice.ran_too_long(policy.timeout))
    else:
        call.renew()


def is_unstarted(call: Call, attempt: int) -> bool:
    return call.attempt == attempt and call.phase in ("queued", "screening")


def on_inquiry(draft: Draft, call: Call, claim: Claim) -> None:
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


def _count_redelivery(draft: Draft, call: Call) -> None:
    call.lapses += 1
    if call.lapses >= MAX_LAPSES:
        abandon(draft, call, "executor_lost", advice.EXECUTOR_LOST, advice.TRY_LATER)
    elif call.lapses == SUSPECT_AFTER and call.phase == "queued":
        # Only a new record can tell the executor to keep this call apart from other suspects.
        call.loss_counted = True
        send_again(draft, call)


def counts(draft: Draft, call: Call, report: Report, outcome: Outcome) -> bool:
    if call.held_by(report.nonce):
        return True
    if call.plan.route is None or (call.step and report.attempt < call.step.first_attempt):
        return False
    if outcome == "ok" and report.nonce in call.granted and not draft.place.legacy:
        return True
    if policy_of(call).needs_claim:
        return call.awaits(report.attempt) and outcome in ("invalid", "refused")
    # A read may be running twice. Any success will do, but a stale failure uses up no retry.
    return (outcome == "ok" and call.phase != "waiting") or call.awaits(report.attempt)


def on_result(draft: Draft, call: Call, result: Result) -> None:
    if not counts(draft, call, result, result.outcome):
        return
    if result.outcome not in ("invalid", "refused"):
        call.duration = result.duration
        if not call.held_by(result.nonce) and result.nonce not in call.granted:
            call.starts += 1
            call.waited = max(draft.now - call.queued_at - result.duration, 0)
    match result.outcome:
        case "ok":
            close(draft, call, "ok", result.content or advice.EMPTY_RESULT, result=result)
        case "error" | "invalid" | "refused":
            # The tool's own refusal says that this attempt changed nothing.
            call.enter("queued")
            abandon(draft, call, _REFUSALS[result.outcome], result.content or advice.EMPTY_ERROR)
        case "crashed":
            _fail(draft, call, "crashed", advice.crashed(result.content))
        case "timeout":
            _fail(draft, call, "timeout", advice.ran_too_long(policy_of(call).timeout))
        case "interrupted":
            on_lapse(draft, call)


def on_late_result(draft: Draft, result: Result) -> None:
    if result.folder and result.folder != draft.conversation.folder:
        # It was stored after its conversation had gone.
        draft.commands.append(DeleteBlobs(result.folder))
    if result.id in draft.conversation.doubts:
        summary = shorten(result.content, SUMMARY_CHARS)
        draft.notify(
            LateResult,
            run_of(result.id),
            stamp=stamp_of(result.id),
            call=result.id,
            outcome=result.outcome,
            summary=summary,
        )


def on_lapse(draft: Draft, call: Call) -> None:
    """A lost executor is not the tool's fault, so it uses up none of the tool's retries."""
    call.lapses += 1
    if policy_of(call).repeatable and call.lapses < MAX_LAPSES:
        _prepare_retry(draft, call, advice.EXECUTOR_LOST, 0)
        call.loss_counted = True
        send_again(draft, call)
    else:
        abandon(draft, call, "executor_lost", advice.EXECUTOR_LOST, advice.TRY_LATER)


def on_queue_timeout(draft: Draft, call: Call) -> None:
    waited = policy_of(call).queue_timeout
    abandon(draft, call, "queue_timeout", advice.not_picked_up(waited), advice.TRY_LATER)


def _fail(draft: Draft, call: Call, reason: CallFailure, cause: str) -> None:
    call.failures += 1
    policy = policy_of(call)
    if policy.repeatable and call.failures <= policy.retries:
        delay = retry_delay(call, call.failures)
        _prepare_retry(draft, call, cause, delay)
        call.enter("backoff", draft.now + delay)
    else:
        abandon(draft, call, reason, cause, advice.TRY_OTHERWISE)


def _prepare_retry(draft: Draft, call: Call, cause: str, delay: float) -> None:
    call.in_doubt = may_have_written(call)
    error = shorten(cause, ERROR_CHARS)
    draft.emit(CallRetrying, call=call.id, attempts=call.starts, error=error, delay=delay)
