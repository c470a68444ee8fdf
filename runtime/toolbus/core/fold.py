"""The aggregator's whole mind: `step(state, record) -> (state, commands)`."""

from toolbus.core import advice, approvals, calls, delegation, runs, steps, turns
from toolbus.core.closing import abandon
from toolbus.core.commands import Command, DeleteBlobs
from toolbus.core.draft import Draft
from toolbus.core.state import Call, Conversation, ModelWork
from toolbus.core.timers import Timer, timers
from toolbus.wire import inbox
from toolbus.wire.base import tenant_of
from toolbus.wire.ids import conversation_key


def step(
    state: Conversation | None, record: inbox.InboxRecord, at: float, partition: int
) -> tuple[Conversation | None, list[Command]]:
    """Fold a record that the bus appended to `partition` at Unix time `at`.

    No state, before or after, means that the conversation does not exist or has expired.
    """
    draft = Draft(state or _new_conversation(record, at), at, partition)
    if isinstance(record, inbox.TimerFired):
        if state is None or Timer(record.id, record.epoch) not in timers(state):
            return state, []
        if state.run is None:
            return None, [DeleteBlobs(state.folder)]
    if isinstance(record, inbox.Delete):
        runs.delete(draft)
        return None, draft.commands
    _apply(draft, record)
    _advance(draft)
    exists = state is not None or isinstance(record, inbox.Message)
    return draft.conversation if exists else None, draft.commands


def _new_conversation(record: inbox.InboxRecord, at: float) -> Conversation:
    key = conversation_key(record.id)
    tenant = tenant_of(record.context) if isinstance(record, inbox.Message) else None
    return Conversation(key=key, folder=f"{key}-{int(at * 1000)}", tenant=tenant)


def _apply(draft: Draft, record: inbox.InboxRecord) -> None:
    work = draft.open_work(record.id)
    match record:
        case inbox.Message():
            runs.on_message(draft, record)
        case inbox.Cancel():
            runs.on_cancel(draft, record)
        case inbox.TimerFired():
            _on_timer(draft, work)
        case inbox.Claim() if work and work.held_by(record.nonce):
            work.renew()
            draft.answer(record, "granted")
        case _ if isinstance(work, Call):
            _on_call_record(draft, work, record)
        case _ if isinstance(work, ModelWork):
            _on_model_record(draft, work, record)
        case inbox.Claim():
            draft.answer(record, "refused")
        case inbox.Lease():
            draft.answer(record, "stop")
        case inbox.Result():
            calls.on_late_result(draft, record)


def _frees(work: Call | ModelWork, release: inbox.Release) -> bool:
    return work.held_by(release.nonce) or work.awaits(release.attempt)


def _on_call_record(draft: Draft, call: Call, record: inbox.InboxRecord) -> None:
    match record:
        case inbox.Result():
            calls.on_result(draft, call, record)
        case inbox.Claim():
            approvals.on_claim(draft, call, record)
        case inbox.Lease():
            calls.on_lease(draft, call, record)
        case inbox.Decision():
            approvals.on_decision(draft, call, record)
        case inbox.Release() if _frees(call, record):
            call.starts -= call.held_by(record.nonce)
            calls.send_again(draft, call)
        case inbox.Undeliverable() if _is_unsent(call, record.attempt):
            cause = advice.undeliverable(record.cause)
            abandon(draft, call, "undeliverable", cause, advice.TRY_LATER)
        case _:
            _on_record_of_children(draft, call, record)


def _is_unsent(call: Call, attempt: int) -> bool:
    return call.attempt == attempt and call.phase in ("queued", "screening")


def _on_record_of_children(draft: Draft, call: Call, record: inbox.InboxRecord) -> None:
    match record:
        case inbox.Step():
            steps.on_step(draft, call, record)
        case inbox.Screened():
            steps.on_screened(draft, call, record)
        case inbox.ChildReport():
            delegation.on_report(draft, call, record)
            turns.stop_if_spent(draft)


def _on_model_record(draft: Draft, work: ModelWork, record: inbox.InboxRecord) -> None:
    match record:
        case inbox.Claim():
            turns.on_claim(draft, work, record)
        case inbox.Turn():
            turns.on_turn(draft, work, record)
        case inbox.Published():
            turns.on_published(draft, work, record.nonce)
        case inbox.TurnFailed():
            turns.on_failure(draft, work, record)
        case inbox.Lease() if work.held_by(record.nonce):
            work.renew()
        case inbox.Lease():
            draft.answer(record, "stop")
        case inbox.Release() if _frees(work, record) and not work.replied:
            turns.on_release(draft, work)
        case inbox.Undeliverable() if work.awaits(record.attempt):
            problem = f"The model request could not be sent: {record.cause[:500]}"
            runs.finish(draft, "failed", "undeliverable", problem)


def _on_timer(draft: Draft, work: Call | ModelWork | None) -> None:
    match work:
        case None:
            duration = draft.run.message.agent.limits.duration
            turns.stop_at_limit(draft, "duration_limit", "duration", duration)
        case _ if work.phase == "running" and not work.silent:
            work.renew()
            work.silent = True
        case ModelWork(phase="running"):
            turns.on_lapse(draft, work)
        case ModelWork():
            turns.send(draft, work)
        case Call(phase="running"):
            calls.on_lapse(draft, work)
        case Call(phase="backoff"):
            calls.send_again(draft, work)
        case Call(phase="parked"):
            approvals.on_expiry(draft, work)
        case Call():
            calls.on_queue_timeout(draft, work)


def _advance(draft: Draft) -> None:
    """Do whatever no longer waits for anything."""
    state = draft.conversation
    while state.run or state.queue:
        run = state.run
        if run is None:
            runs.start_next(draft)
            continue
        approvals.keep_run_clock(draft)
        if run.stepped:
            steps.resume_parents(draft)
        if run.calls and all(call.output for call in run.calls.values()):
            runs.bundle(draft)
        if run.calls or run.model:
            if run.upward:
                delegation.report_up(draft, run)
            return
        turns.begin(draft)
