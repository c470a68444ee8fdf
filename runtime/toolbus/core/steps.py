"""A call with children: its tool asks for other calls, and is called again with their results."""

from dataclasses import replace

from pydantic_core import to_json

from toolbus.core import advice, calls
from toolbus.core.closing import abandon, release_step
from toolbus.core.draft import Draft, size_of
from toolbus.core.opening import open_call, room_needed
from toolbus.core.state import Call, Stepping
from toolbus.wire.inbox import Screened, Step
from toolbus.wire.work import ScreenRequest

MAX_CALLS_WITH_CHILDREN = 1000
MAX_NESTING = 3


def on_step(draft: Draft, call: Call, step: Step) -> None:
    """One step can be taken twice with different outcomes. The first wins."""
    if not calls.counts(call, step, "ok"):
        return
    run, prefix = draft.run, draft.conversation.prefix
    assert prefix is not None
    if problem := _problem(draft, call, step):
        abandon(draft, call, "not_allowed", problem)
        return
    number = call.step.number + 1 if call.step else 1
    release_step(draft, call)
    call.attempt += 1
    call.failures = call.lapses = call.starts = 0
    call.step = Stepping(
        number=number, state=step.state, asked=step.calls, first_attempt=call.attempt + 1
    )
    call.enter("screening")
    run.size += len(to_json(step.state))
    run.stepped = True
    draft.commands.append(
        ScreenRequest(
            id=call.id,
            attempt=call.attempt,
            inbox_partition=draft.partition,
            context=run.message.context,
            agent=run.message.agent,
            prefix=prefix,
            folder=draft.conversation.folder,
            calls=step.calls,
        )
    )


def _problem(draft: Draft, call: Call, step: Step) -> str | None:
    if len(draft.run.calls) + len(step.calls) > MAX_CALLS_WITH_CHILDREN:
        return (
            f"Stopped: a turn takes {MAX_CALLS_WITH_CHILDREN:,} calls, counting those that its "
            "calls make. Do the rest in another turn."
        )
    if call.id.count("-") >= 4 + 2 * MAX_NESTING:
        return f"Stopped: calls may nest only {MAX_NESTING} deep. Make this one directly."
    return None if draft.has_room(size_of(step)) else advice.STEP_DID_NOT_FIT


def on_screened(draft: Draft, call: Call, screened: Screened) -> None:
    step = call.step
    if not step or call.phase != "screening" or screened.attempt != call.attempt:
        return
    if not draft.has_room(size := room_needed(step.asked, screened.plans)):
        abandon(draft, call, "not_allowed", advice.STEP_DID_NOT_FIT)
        return
    draft.run.size += size
    ids = tuple(f"{call.id}-{step.number}-{position}" for position in range(len(step.asked)))
    call.step = replace(step, asked=(), children=ids)
    call.enter("waiting")
    for id, asked, plan in zip(ids, step.asked, screened.plans, strict=True):
        child = open_call(draft, id, asked, plan, call.id)
        if plan.route and not child.output:
            calls.publish(draft, child)


def resume_parents(draft: Draft) -> None:
    made = draft.run.calls
    for call in list(made.values()):
        waits = call.step and call.phase == "waiting"
        if call.step and waits and all(made[child].output for child in call.step.children):
            made[call.id] = call = call.copy()
            calls.send_again(draft, call)
