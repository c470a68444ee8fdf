"""A tool call from its request to its one result."""

from toolbus.core import advice
from toolbus.core.backoff import MAX_LAPSES, retry_delay
from toolbus.core.commands import SendCall
from toolbus.core.draft import Draft, size_of
from toolbus.core.state import Call
from toolbus.wire.base import JsonObject
from toolbus.wire.events import CallFinished, CallRequested, CallRetrying, CallStarted, LateResult
from toolbus.wire.ids import run_of
from toolbus.wire.inbox import Claim, Lease, Plan, Result
from toolbus.wire.reports import CallReport
from toolbus.wire.text import shorten
from toolbus.wire.tools import ToolPolicy
from toolbus.wire.transcript import Attachment, CallOutput, CallStatus
from toolbus.wire.work import ToolCall

SUMMARY_CHARS = 200
ERROR_CHARS = 500
REMEMBERED_DOUBTS = 100
# An executor ends a call itself at its timeout. This catches one that renews instead.
OVERRUN_GRACE = 10.0


def policy_of(call: Call) -> ToolPolicy:
    assert call.plan.policy is not None
    return call.plan.policy


def may_have_written(call: Call) -> bool:
    return call.in_doubt or _is_writing(call)


def _is_writing(call: Call) -> bool:
    return call.phase == "running" and policy_of(call).effect != "read"


def open_call(draft: Draft, id: str, plan: Plan, arguments: JsonObject) -> None:
    """Note a call that the model worker is publishing, or answer one that it screened out."""
    run = draft.run
    call = run.calls[id] = Call(id=id, plan=plan, arguments=arguments, attempt=1)
    draft.emit(CallRequested, call=id, turn=run.turn, tool=plan.tool, arguments=arguments)
    if plan.refusal:
        close(draft, call, "error", plan.refusal)
    else:
        call.enter("queued", draft.now + policy_of(call).queue_timeout)


def publish(draft: Draft, call: Call) -> None:
    assert call.plan.route is not None
    record = ToolCall(
        id=call.id,
        attempt=call.attempt,
        inbox_partition=draft.partition,
        context=draft.run.message.context,
        expires_at=call.due,
        tool=call.plan.tool,
        arguments=call.arguments,
        claim=policy_of(call).needs_claim,
    )
    draft.commands.append(SendCall(call.plan.route, record))


def send_again(draft: Draft, call: Call) -> None:
    """The new attempt's number voids whatever is still on its way about the old one."""
    call.attempt += 1
    call.enter("queued", draft.now + policy_of(call).queue_timeout)
    publish(draft, call)


def start(draft: Draft, call: Call, holder: Claim | Lease) -> None:
    call.hold(holder.nonce, holder.worker)
    call.starts += 1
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


def _counts(call: Call, result: Result) -> bool:
    if call.held_by(result.nonce):
        return True
    if policy_of(call).needs_claim:
        return call.awaits(result.attempt) and result.outcome == "invalid"
    # A read may be running twice. Any success will do, but a stale failure uses up no retry.
    return result.outcome == "ok" or call.awaits(result.attempt)


def on_result(draft: Draft, call: Call, result: Result) -> None:
    if not _counts(call, result):
        return
    if result.outcome != "invalid":
        call.duration = result.duration
        if not call.held_by(result.nonce):
            call.starts += 1
    match result.outcome:
        case "ok":
            close(draft, call, "ok", result.content or advice.EMPTY_RESULT, result.attachments)
        case "error" | "invalid":
            # The tool's own refusal says that this attempt changed nothing.
            call.enter("queued")
            abandon(draft, call, "error", result.content or advice.EMPTY_ERROR)
        case "crashed":
            _fail(draft, call, "error", advice.crashed(result.content))
        case "timeout":
            _fail(draft, call, "timeout", advice.ran_too_long(policy_of(call).timeout))
        case "interrupted":
            on_lapse(draft, call)


def on_late_result(draft: Draft, result: Result) -> None:
    if result.id in draft.conversation.doubts:
        summary = shorten(result.content, SUMMARY_CHARS)
        draft.notify(
            LateResult, run_of(result.id), call=result.id, outcome=result.outcome, summary=summary
        )


def on_lapse(draft: Draft, call: Call) -> None:
    """A lost executor is not the tool's fault, so it uses up none of the tool's retries."""
    call.lapses += 1
    if policy_of(call).repeatable and call.lapses < MAX_LAPSES:
        _prepare_retry(draft, call, advice.EXECUTOR_LOST, 0)
        send_again(draft, call)
    else:
        abandon(draft, call, "error", advice.EXECUTOR_LOST, advice.TRY_LATER)


def on_queue_timeout(draft: Draft, call: Call) -> None:
    waited = policy_of(call).queue_timeout
    abandon(draft, call, "timeout", advice.not_picked_up(waited), advice.TRY_LATER)


def _fail(draft: Draft, call: Call, status: CallStatus, cause: str) -> None:
    call.failures += 1
    policy = policy_of(call)
    if policy.repeatable and call.failures <= policy.retries:
        delay = retry_delay(call, call.failures)
        _prepare_retry(draft, call, cause, delay)
        call.enter("backoff", draft.now + delay)
    else:
        abandon(draft, call, status, cause, advice.TRY_OTHERWISE)


def _prepare_retry(draft: Draft, call: Call, cause: str, delay: float) -> None:
    call.in_doubt = may_have_written(call)
    error = shorten(cause, ERROR_CHARS)
    draft.emit(CallRetrying, call=call.id, attempts=call.starts, error=error, delay=delay)


def abandon(draft: Draft, call: Call, status: CallStatus, cause: str, next_step: str = "") -> None:
    """Close a call that did not succeed. A write that may have happened is never called failed."""
    if may_have_written(call):
        state = draft.conversation
        state.doubts = (*state.doubts, call.id)[-REMEMBERED_DOUBTS:]
        close(draft, call, "unknown", f"{cause} {advice.CHECK_FIRST}")
    else:
        close(draft, call, status, f"{cause} {next_step}".rstrip())


def close(
    draft: Draft,
    call: Call,
    status: CallStatus,
    content: str,
    attachments: tuple[Attachment, ...] = (),
) -> None:
    run = draft.run
    output = CallOutput(
        call=call.id, tool=call.plan.tool, status=status, content=content, attachments=attachments
    )
    # Twice a short result covers its copy in the report.
    size = size_of(output)
    size += min(size, 6 * ERROR_CHARS)
    if not draft.has_room(size):
        run.overflowed = True
        content, size = advice.DID_NOT_FIT, 0
        output = output.model_copy(update={"content": content, "attachments": ()})
    run.size += size
    call.output = output
    call.report = CallReport(
        id=call.id,
        tool=call.plan.tool,
        arguments=call.arguments,
        status=status,
        summary=shorten(content, SUMMARY_CHARS) if status == "ok" else None,
        error=None if status == "ok" else shorten(content, ERROR_CHARS),
        duration=call.duration,
        attempts=call.starts,
        decided_by=call.decided_by,
    )
    call.enter("queued")
    draft.emit(CallFinished, report=call.report)
