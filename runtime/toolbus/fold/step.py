"""The fold's entry point, `step(state, record, place) -> (state, commands)`.

It finds the run, turn or call that a record is about, and passes the record to that one's handler.
"""

from toolbus.fold import (
    aborts,
    answers,
    calls,
    direct,
    handoffs,
    parking,
    questions,
    results,
    runs,
    size,
    steps,
    sub_agents,
    turns,
    versions,
)
from toolbus.fold.commands import Command, DeleteBlobs
from toolbus.fold.draft import Draft, Place
from toolbus.fold.phases import CallPhase, RunPhase
from toolbus.fold.state import CallState, Conversation, TurnState
from toolbus.fold.timers import LATE_TIMER, SECOND_LEASE_WAIT, Timer, is_due
from toolbus.wire import inbox
from toolbus.wire.base import tenant_of
from toolbus.wire.ids import conversation_key

Folded = inbox.InboxRecord | inbox.Switched


def step(
    state: Conversation | None, record: Folded, place: Place
) -> tuple[Conversation | None, list[Command]]:
    """Fold one record. It never raises, so that no conversation can stop the others.

    No state, before or after, means that the conversation does not exist or has expired.
    """
    if isinstance(record, inbox.Question):
        return state, [questions.answer(state, record, place)]
    if isinstance(record, inbox.Resolution) and not questions.may_see(state, record.tenant):
        return state, [questions.refusal(record)]
    before = state or _new_conversation(record, place.at)
    try:
        after, commands = _step(before, record, place)
    except Exception as error:
        after, commands = aborts.after_fault(before, record, place, error)
    is_begun = (
        isinstance(record, inbox.Message | inbox.Delete | inbox.Adopt) and after is not before
    )
    return after if state or is_begun else None, commands


def command_for(state: Conversation, id: str, place: Place) -> Command:
    """The command that sends a queued turn or call, as the fold gave it when it queued that."""
    draft = Draft(state, place)
    work = draft.open_work(id)
    assert work is not None
    if isinstance(work, TurnState):
        turns.publish(draft, work)
    else:
        calls.publish(draft, work)
    return draft.commands[0]


def _new_conversation(record: Folded, at: float) -> Conversation:
    tenant = tenant_of(record.context) if isinstance(record, inbox.Message) else None
    return runs.new_conversation(conversation_key(record.id), tenant, at)


def _step(
    state: Conversation, record: Folded, place: Place
) -> tuple[Conversation | None, list[Command]]:
    if isinstance(record, inbox.TimerFired):
        # Version 1 believed a timer whenever it came.
        if not is_due(state, Timer(record.id, record.epoch), None if place.legacy else place.at):
            return state, []
        if state.run is None:
            return None, [DeleteBlobs(state.folder, state.has_blobs)]
    if isinstance(record, inbox.Adopt):
        return questions.adopt(state, record, place)
    if isinstance(record, inbox.Delete):
        if runs.is_repeated_by_bus(state, record):
            return state, []
        draft = Draft(state, place)
        return runs.delete(draft, record), draft.commands
    if size.is_within_allowance(state, place.record_bytes):
        draft = Draft(state, place)
        _apply(draft, record)
        _advance(draft)
        size.use_allowance(draft.conversation, place.record_bytes)
    else:
        draft = _fold_within_limit(state, record, place)
        size.renew_allowance(draft.conversation)
    return state if draft.refused else draft.conversation, draft.commands


def _fold_within_limit(state: Conversation, record: Folded, place: Place) -> Draft:
    """Fold the record whole, or else without what it carries, or else stop the run."""
    size_before = size.size_of(state)

    def complete(draft: Draft) -> tuple[int, int]:
        _advance(draft)
        growth = 0 if draft.refused else size.growth(state, draft.conversation)
        draft.conversation.snapshot_bytes = size_before + growth
        return growth, size_before + growth - size.MAX_CONVERSATION_BYTES

    draft = Draft(state, place)
    _apply(draft, record)
    growth, excess = complete(draft)
    # Version 1 counted less. What it let in is ended by an abort, if it cannot be stored.
    if growth <= 0 or excess <= 0 or place.legacy:
        return draft

    draft = Draft(state, place, is_full=True)
    if state.run and not _is_optional(record):
        draft.run.overflowed = True
    _apply(draft, record)
    growth, excess = complete(draft)
    if growth <= 0 or (growth <= size.MAX_GROWTH_WHEN_FULL and excess <= size.MARGIN_BYTES):
        return draft

    draft = Draft(state, place, is_full=True)
    if isinstance(record, inbox.Turn):
        draft.spend(record.usage)
        draft.end_turn()
    else:
        _apply(draft, record)
    if draft.conversation.run:
        runs.finish(draft, "conversation_too_large", runs.TOO_LARGE)
    complete(draft)
    return draft


def _is_optional(record: Folded) -> bool:
    """Whether the record is refused if it does not fit, so that the run goes on without it."""
    if isinstance(record, inbox.Decision):
        return record.arguments is not None
    return isinstance(record, inbox.Message | inbox.Resolution | inbox.StepReport | inbox.Screened)


def _apply(draft: Draft, record: Folded) -> None:
    work = draft.open_work(record.id)
    match record:
        case inbox.Message():
            runs.on_message(draft, record)
        case inbox.Cancel():
            runs.on_cancel(draft, record)
        case inbox.Abort():
            aborts.on_abort(draft, record)
        case inbox.Switched():
            _on_switch(draft)
        case inbox.TimerFired():
            _on_timer(draft, work)
        case _:
            _on_record_of_work(draft, work, record)


def _on_switch(draft: Draft) -> None:
    for call in draft.open_calls():
        calls.close_if_paused(draft, call)
    if draft.run.open_turn:
        turns.on_switch(draft, draft.run.open_turn)


def _on_record_of_work(
    draft: Draft, work: CallState | TurnState | None, record: inbox.InboxRecord
) -> None:
    match record:
        case inbox.Claim() if work and work.is_granted_to(record.nonce):
            work.replace_timer()
            draft.answer(record, "granted")
        case inbox.Decision() if isinstance(work, CallState):
            answers.on_decision(draft, work, record)
        case inbox.Resolution() if isinstance(work, CallState):
            answers.on_resolution(draft, work, record)
        case inbox.Unrouted() if isinstance(work, CallState):
            versions.on_unrouted(draft, work, record)
        case _ if isinstance(work, CallState):
            _on_call_record(draft, work, record)
            answers.take_next_decision(draft, work)
        case _ if isinstance(work, TurnState):
            _on_turn_record(draft, work, record)
        case _:
            _on_record_of_closed_work(draft, record)


def _on_record_of_closed_work(draft: Draft, record: inbox.InboxRecord) -> None:
    run = draft.conversation.run
    match record:
        case inbox.Claim():
            draft.answer(record, "refused")
        case inbox.Lease():
            draft.answer(record, "stop")
        case inbox.Result():
            results.on_late_result(draft, record)
        case inbox.Decision() | inbox.Resolution():
            answers.on_late_answer(draft, record)
        case inbox.ChildReport() | inbox.WorkerReport() if run and record.id in dict(run.awaited):
            runs.on_last_usage(draft, record)


def _on_call_record(draft: Draft, call: CallState, record: inbox.InboxRecord) -> None:
    match record:
        case _ if isinstance(record, versions.Attempted) and versions.is_unchecked(
            draft, call, record
        ):
            versions.on_unchecked(draft, call, record)
        case inbox.Result(outcome="ok") if record.job:
            answers.on_job(draft, call, record)
        case inbox.Result():
            calls.on_result(draft, call, record)
        case inbox.Claim() if record.inquiry:
            calls.on_inquiry(draft, call, record)
        case inbox.Claim():
            calls.on_claim(draft, call, record)
        case inbox.Lease():
            calls.on_lease(draft, call, record)
        case inbox.Release():
            calls.on_release(draft, call, record)
        case inbox.Undeliverable():
            calls.on_undeliverable(draft, call, record)
        case _:
            _on_record_of_children(draft, call, record)


def _on_record_of_children(draft: Draft, call: CallState, record: inbox.InboxRecord) -> None:
    match record:
        case inbox.StepReport():
            steps.on_step(draft, call, record)
        case inbox.Screened() if call.edit:
            answers.on_edit_screened(draft, call, record)
        case inbox.Screened():
            steps.on_screened(draft, call, record)
        case inbox.ChildReport():
            sub_agents.on_report(draft, call, record)
            turns.stop_if_spent(draft)


def _on_turn_record(draft: Draft, work: TurnState, record: inbox.InboxRecord) -> None:
    match record:
        case inbox.Claim():
            turns.on_claim(draft, work, record)
        case inbox.Turn():
            turns.on_turn(draft, work, record)
        case inbox.Compacted():
            turns.on_compacted(draft, work, record)
        case inbox.Published():
            turns.on_published(draft, work, record.nonce)
        case inbox.TurnFailed():
            turns.on_failure(draft, work, record)
        case inbox.Lease():
            turns.on_lease(draft, work, record)
        case inbox.Release():
            turns.on_release(draft, work, record)
        case inbox.Undeliverable() if work.is_queued(record.attempt):
            problem = f"The model request could not be sent: {record.cause[:500]}"
            runs.finish(draft, "undeliverable", problem)


def _on_timer(draft: Draft, work: CallState | TurnState | None) -> None:
    match work:
        case None if draft.run.phase is RunPhase.ENDING:
            runs.stop_waiting(draft)
        case None:
            turns.stop_at_deadline(draft)
        case _ if work.nonce:
            _on_lease_timer(draft, work)
        case TurnState():
            turns.send(draft, work)
        case CallState(phase=CallPhase.BACKOFF):
            calls.send_again(draft, work)
        case CallState(phase=CallPhase.PARKED):
            answers.on_deadline(draft, work)
        case CallState():
            calls.on_queue_timeout(draft, work)


def _on_lease_timer(draft: Draft, work: CallState | TurnState) -> None:
    """A lease lapses when two timers have fired with no renewal between them."""
    is_late = work.second_timer_by is not None and draft.now > work.second_timer_by
    if not work.silent:
        work.replace_timer()
        work.silent, work.second_timer_by = True, draft.after(SECOND_LEASE_WAIT + LATE_TIMER)
    elif is_late and not draft.place.legacy:
        # The worker gets one more wait, and only one, so that a slow aggregator still sees a lapse.
        work.replace_timer()
        work.silent = True
    elif isinstance(work, TurnState):
        turns.on_lapse(draft, work)
    else:
        calls.on_lapse(draft, work)


def _advance(draft: Draft) -> None:
    """Move the conversation's runs on, until one waits for something or none is left."""
    state = draft.conversation
    while state.run or state.queue:
        run = state.run
        if run is None:
            runs.start_next(draft)
            continue
        parking.pause_clock(draft)
        if run.stepped:
            steps.resume_parents(draft)
        if run.calls and all(call.output for call in run.calls.values()):
            _after_results(draft)
        elif run.phase is RunPhase.READY:
            (direct.begin if run.message.call else turns.begin)(draft)
        else:
            if run.parent_link:
                sub_agents.report_up(draft, run)
            return


def _after_results(draft: Draft) -> None:
    run = draft.run
    if run.message.call:
        direct.finish(draft)
        return
    next_agent, has_results = handoffs.next_agent(run), len(run.calls) > 1
    runs.bundle(draft)
    run.enter(RunPhase.READY)
    if next_agent:
        handoffs.hand_to(draft, next_agent, has_results=has_results)
    turns.begin(draft)
