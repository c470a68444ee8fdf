"""Giving a call its one result."""

from dataclasses import replace

from toolbus.core import advice
from toolbus.core.draft import Draft
from toolbus.core.state import Call, policy_of
from toolbus.wire.base import fingerprint
from toolbus.wire.events import CallFinished
from toolbus.wire.inbox import Result
from toolbus.wire.reports import CallFailure, CallReport
from toolbus.wire.text import shorten
from toolbus.wire.transcript import CallOutput, CallStatus

SUMMARY_CHARS = 200
ERROR_CHARS = 500
REMEMBERED_DOUBTS = 100

_STATUSES: dict[CallFailure, CallStatus] = {
    "timeout": "timeout",
    "queue_timeout": "timeout",
    "denied": "denied",
    "approval_expired": "denied",
    "run_ended": "cancelled",
}


def may_have_written(call: Call) -> bool:
    return call.in_doubt or (call.phase == "running" and policy_of(call).effect != "read")


def abandon(draft: Draft, call: Call, reason: CallFailure, cause: str, next_step: str = "") -> None:
    """Close a call that did not succeed. A write that may have happened is never called failed."""
    if call.step:
        made = (
            each.report for each in draft.run.calls.values() if each.id.startswith(f"{call.id}-")
        )
        cause += advice.already_done(list(filter(None, made)))
    if may_have_written(call):
        state = draft.conversation
        state.doubts = (*state.doubts, call.id)[-REMEMBERED_DOUBTS:]
        state.doubted = (*state.doubted, fingerprint_of(call))[-REMEMBERED_DOUBTS:]
        close(draft, call, "unknown", f"{cause} {advice.CHECK_FIRST}", reason)
    else:
        status = _STATUSES.get(reason, "error")
        close(draft, call, status, f"{cause} {next_step}".rstrip(), reason)


def fingerprint_of(call: Call) -> str:
    return fingerprint(call.plan.tool, call.arguments)


def close(
    draft: Draft,
    call: Call,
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
        content = advice.DID_NOT_FIT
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


def release_step(draft: Draft, call: Call) -> None:
    """Let go of a step's state and results, which the tool no longer needs."""
    run, step, call.step = draft.run, call.step, None
    if step is None:
        return
    for child in map(run.calls.__getitem__, step.children):
        if child.output:
            spent = child.output.model_copy(update={"content": "-", "attachments": ()})
            run.calls[child.id] = replace(child, output=spent)
