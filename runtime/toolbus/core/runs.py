"""How runs join a conversation, one at a time, and how they end."""

from toolbus.core import advice, delegation
from toolbus.core.closing import abandon
from toolbus.core.commands import Bundled, DeleteBlobs
from toolbus.core.draft import MAX_CONVERSATION_BYTES, Draft, size_of
from toolbus.core.lighten import lighten
from toolbus.core.state import Run, Upward
from toolbus.wire.base import MIB, JsonObject, tenant_of
from toolbus.wire.events import ConversationDeleted, RunFinished, RunRepeated, RunSubmitted
from toolbus.wire.inbox import Cancel, Delete, Message
from toolbus.wire.reports import FinalStatus, RunResult
from toolbus.wire.transcript import Bundle, UserMessage

MAX_QUEUED_RUNS = 100
REMEMBERED_RUNS = 1000

TOO_LARGE = (
    f"The conversation has reached its limit of {MAX_CONVERSATION_BYTES // MIB} MiB. "
    "Start a new one, and have tools return less."
)
_CANCELLED = "The run was cancelled."
_DELETED = "The conversation was deleted."


def on_message(draft: Draft, message: Message) -> None:
    state = draft.conversation
    known = [run.id for run in (state.run, *state.queue) if run]
    if message.id in known or message.id in state.finished:
        draft.notify(RunRepeated, message.id)
        return
    run = Run(
        message=message,
        size=size_of(message),
        submitted_at=draft.now,
        upward=Upward() if message.parent else None,
    )
    draft.emit(
        RunSubmitted,
        run,
        conversation=message.conversation,
        agent=message.agent.name,
        input=message.input,
        context=message.context,
        parent=message.parent,
    )
    if tenant_of(message.context) != state.tenant:
        problem = (
            "The conversation was begun under another tenant. Give the context's `tenant` that it "
            "began with, or use another conversation."
        )
        _conclude(draft, run, "failed", "wrong_tenant", problem)
    elif len(state.queue) >= MAX_QUEUED_RUNS:
        problem = (
            f"{MAX_QUEUED_RUNS} runs are already waiting in this conversation. "
            "Submit again, with a new id, when they are done."
        )
        _conclude(draft, run, "failed", "queue_full", problem)
    elif not draft.has_room(run.size):
        _conclude(draft, run, "stopped", "conversation_too_large", TOO_LARGE)
    else:
        state.queue += (run,)


def start_next(draft: Draft) -> None:
    state = draft.conversation
    run, state.queue = state.queue[0].copy(), state.queue[1:]
    message, run.calls = run.message, {}
    if message.resumes and message.resumes != state.resumable:
        problem = (
            f"Run {message.resumes} cannot be resumed: its conversation has gone on or expired. "
            "Submit a new message instead."
        )
        _conclude(draft, run, "failed", "not_resumable", problem)
        return
    state.run, state.resumable = run, None
    run.deadline = draft.now + message.agent.limits.duration
    if state.prefix and (message.repin or state.prefix.agent != message.agent.name):
        state.size -= size_of(state.prefix)
        state.prefix = None
    if not message.resumes:
        # Only now, so that a retry with a better model still finds the input whole.
        if state.rejection:
            lighten(draft, state.rejection, UserMessage)
        draft.append(UserMessage(text=message.input, attachments=message.attachments))
        # The input now lives in the transcript, and is not held twice.
        run.message = message.model_copy(update={"input": "", "attachments": ()})
        run.size = size_of(run.message)
    state.rejection = None


def on_cancel(draft: Draft, cancel: Cancel) -> None:
    state = draft.conversation
    if state.run and state.run.id == cancel.id:
        finish(draft, "cancelled", "cancelled", _CANCELLED)
        return
    for run in state.queue:
        if run.id == cancel.id:
            state.queue = tuple(other for other in state.queue if other is not run)
            _conclude(draft, run.copy(), "cancelled", "cancelled", _CANCELLED)


def delete(draft: Draft) -> None:
    """End every run. The fold then drops the state."""
    state = draft.conversation
    for run in state.queue:
        _conclude(draft, run.copy(), "cancelled", "deleted", _DELETED)
    if state.run:
        finish(draft, "cancelled", "deleted", _DELETED)
    draft.commands += [Delete(id=child) for child in state.children]
    draft.commands.append(DeleteBlobs(state.folder))
    draft.notify(ConversationDeleted, state.key, existed=bool(state.run or state.finished))


def bundle(draft: Draft) -> None:
    """Move the turn's results into the transcript, together and in call order."""
    run, state = draft.run, draft.conversation
    before = state.size
    results = (call.output for call in run.calls.values() if not call.parent)
    draft.append(whole := Bundle(results=tuple(filter(None, results))))
    began = next(iter(run.calls.values())).requested_at
    draft.commands.append(Bundled(len(whole.results), draft.now - began))
    run.size -= state.size - before
    run.reports += tuple(call.report for call in run.calls.values() if call.report)
    run.calls, run.model = {}, None


def finish(
    draft: Draft,
    status: FinalStatus,
    reason: str | None = None,
    message: str | None = None,
    output: str | JsonObject | None = None,
) -> None:
    """End the run. Every open call gets a result first, so that the conversation can go on."""
    run, state = draft.run, draft.conversation
    if run.model:
        draft.stop_holder(run.model)
    for call in draft.open_calls():
        draft.stop_holder(call)
        delegation.cancel(draft, call)
        aftermath = advice.AGENT_MAY_HAVE_ACTED if call.delegation else ""
        abandon(draft, call, "run_ended", advice.run_ended(reason or status), aftermath)
    if run.calls:
        bundle(draft)
    state.run = None
    state.resumable = run.id if status == "failed" else None
    _conclude(draft, run, status, reason, message, output)


def _conclude(
    draft: Draft,
    run: Run,
    status: FinalStatus,
    reason: str | None,
    message: str | None,
    output: str | JsonObject | None = None,
) -> None:
    state, agent = draft.conversation, run.message.agent
    result = RunResult(
        id=run.id,
        conversation=run.message.conversation,
        agent=agent.name,
        status=status,
        reason=reason,
        message=message,
        output=output,
        usage=run.usage,
        turns=run.turn,
        submitted_at=run.submitted_at,
        finished_at=draft.now,
        calls=list(run.reports),
    )
    draft.emit(RunFinished, run, result=result)
    if run.upward:
        delegation.report_up(draft, run, result)
    state.finished = (*state.finished, run.id)[-REMEMBERED_RUNS:]
    state.expires_at = draft.now + agent.limits.conversation_idle
