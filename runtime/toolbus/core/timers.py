"""The timers that a state needs. Nothing else arms one, so a restore arms them all."""

from typing import NamedTuple

from toolbus.core.state import Conversation, Resting, Work

# A lease lapses after both waits. The second starts only when the first timer has come back
# through the log, which shows that a renewal could have too.
FIRST_LEASE_WAIT = 3.0
SECOND_LEASE_WAIT = 6.0
# The aggregator only estimates the bus's clock, so a timer may come this much before its time.
CLOCK_TOLERANCE = 1.0


class Timer(NamedTuple):
    id: str
    epoch: int


class Wake(NamedTuple):
    """At a time on the bus's clock, or some seconds after the aggregator first sees the timer."""

    at: float | None = None
    after: float = 0


def timers(state: Conversation | Resting) -> dict[Timer, Wake]:
    run = state.run if isinstance(state, Conversation) else None
    if run is None:
        return {Timer(state.key, int(state.expires_at * 1000)): Wake(at=state.expires_at)}
    needed = {
        Timer(work.id, work.epoch): wake
        for work in (run.model, *run.calls.values())
        if work and (wake := _wake(work))
    }
    if run.parked_since is None:
        needed[Timer(run.id, run.epoch)] = Wake(at=run.deadline)
    return needed


def is_due(state: Conversation | Resting, timer: Timer, now: float | None) -> bool:
    """Whether the timer is still needed, and has not come early by the bus's clock `now`."""
    wake = timers(state).get(timer)
    if wake is None:
        return False
    return wake.at is None or now is None or now >= wake.at - CLOCK_TOLERANCE


def _wake(work: Work) -> Wake | None:
    if work.phase == "running":
        return Wake(after=SECOND_LEASE_WAIT if work.silent else FIRST_LEASE_WAIT)
    return None if work.due is None else Wake(at=work.due)
