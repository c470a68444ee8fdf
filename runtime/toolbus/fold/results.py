"""Giving a call its one result."""

from dataclasses import replace

from toolbus.fold import texts
from toolbus.fold.commands import DeleteBlobs
from toolbus.fold.draft import Draft
from toolbus.fold.state import CallState, policy_of
from toolbus.wire.base import fingerprint
from toolbus.wire.events import CallFinished, LateResult
from toolbus.wire.ids import run_of, stamp_of
from toolbus.wire.inbox import Outcome, Result, WorkerReport
from toolbus.wire.reports import CallFailure, CallReport
from toolbus.wire.text import shorten
from toolbus.wire.transcript import CallOutput, CallStatus

SUMMARY_CHARS = 200
ERROR_CHARS = 500
REMEMBERED_UNKNOWN_WRITES = 100

_STATUSES: dict[CallFailure, CallStatus] = {
    "timeout": "timeout",
    "queue_timeout": "timeout",
    "denied": "denied",
    "approval_expired": "denied",
    "run_ended": "cancelled",
}


def may_have_written(call: CallState) -> bool:
    return call.in_doubt or (call.phase == "running" and policy_of(call).effect != "read")


def close_as_failed(
    draft: Draft, call: CallState, reason: CallFailure, cause: str, next_step: str = ""
) -> None:
    """Close a call that did not succeed. A write that may have happened is never called failed."""
    if call.step:
        made = (
            each.report for each in draft.run.calls.values() if each.id.startswith(f"{call.id}-")
        )
        cause += texts.already_done(list(filter(None, made)))
    if may_have_written(call):
        state = draft.conversation
        state.doubts = (*state.doubts, call.id)[-REMEMBERED_UNKNOWN_WRITES:]
        state.doubted = (*state.doubted, fingerprint_of(call))[-REMEMBERED_UNKNOWN_WRITES:]
        close(draft, call, "unknown", f"{cause} {texts.CHECK_FIRST}", reason)
    else:
        status = _STATUSES.get(reason, "error")
        close(draft, call, status, f"{cause} {next_step}".rstrip(), reason)


def fingerprint_of(call: CallState) -> str:
    return fingerprint(call.plan.tool, call.arguments)


def close(
    draft: Draft,
    call: CallState,
    status: CallStatus,
    content: str,
    reason: CallFailure | None = None,
    result: Result | None = None,
) -> None:
    run, plan = draft.run, call.plan
    whole_bytes = (result and result.whole_bytes) or len(content.encode())
    release_step(draft, call)
    output = CallOutput(
        call=call.id,
        tool=plan.tool,
        status=status,
        content=content,
        attachments=result.attachments if result else (),
        found=plan.found,
    )
    if draft.is_full and (len(content) > ERROR_CHARS or output.attachments):
        content = texts.DID_NOT_FIT
        output = CallOutput(call=call.id, tool=plan.tool, status=status, content=content)
    call.output = output
    call.report = CallReport(
        id=call.id,
        tool=plan.tool,
        arguments=call.arguments,
        status=status,
        summary=shorten(content, SUMMARY_CHARS) if status == "ok" else None,
        error=None if status == "ok" else shorten(content, ERROR_CHARS),
        duration=call.duration,
        attempts=call.starts,
        decided_by=call.decided_by,
        decision_reason=call.decision_reason,
        reason=reason,
        effect=plan.policy.effect if plan.policy else "read" if status == "ok" else None,
        turn=run.turn,
        repeats=plan.repeats,
        result_bytes=whole_bytes if status == "ok" else None,
        requested_at=call.requested_at,
        finished_at=draft.now,
        waited=call.waited,
        parent=call.parent,
        child_run=call.delegation.run if call.delegation else None,
    )
    # The report has the arguments now. Held twice, they could keep a result from fitting.
    call.arguments = {}
    call.enter("queued")
    draft.emit(CallFinished, report=call.report)


def release_step(draft: Draft, call: CallState) -> None:
    """Let go of a step's state and results, which the tool no longer needs."""
    run, step, call.step = draft.run, call.step, None
    if step is None:
        return
    for child in map(run.calls.__getitem__, step.children):
        if child.output:
            spent = child.output.model_copy(update={"content": "-", "attachments": ()})
            run.calls[child.id] = replace(child, output=spent)


def result_counts(draft: Draft, call: CallState, report: WorkerReport, outcome: Outcome) -> bool:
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
