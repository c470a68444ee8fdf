"""Which timers a conversation needs, and how long work waits before it is tried again."""

import zlib
from typing import NamedTuple

from toolbus.fold.state import Conversation, IdleConversation, Work

# A lease lapses after both waits. The second begins only when the first timer has come back
# through `inbox`, which shows that the bus works, and that a renewal could have come too.
FIRST_LEASE_WAIT = 3.0
SECOND_LEASE_WAIT = 6.0
# A second timer that takes this much longer has met an outage, which may have held up renewals.
LATE_TIMER = 3.0
# The aggregator only estimates the bus's clock, so a timer may come this much before its time.
CLOCK_TOLERANCE = 1.0

FIRST_DELAY = 0.5
LONGEST_DELAY = 30.0

# Work that has lost this many workers is probably what kills them.
MAX_LAPSES = 5
# Work that shared a dying worker is sent again together, and would be given up together. So after
# this many lost workers it is a suspect, and a worker runs only one suspect at a time.
SUSPECT_AFTER = 3


class Timer(NamedTuple):
    id: str
    epoch: int


class DueTime(NamedTuple):
    """At a time on the bus's clock, or some seconds after the aggregator first sees the timer."""

    at: float | None = None
    after: float = 0


def timers(state: Conversation | IdleConversation) -> dict[Timer, DueTime]:
    """Timers are derived from the state and never stored, so a new owner knows them all."""
    run = state.run if isinstance(state, Conversation) else None
    if run is None:
        return {Timer(state.key, int(state.expires_at * 1000)): DueTime(at=state.expires_at)}
    needed = {
        Timer(work.id, work.epoch): due
        for work in (run.open_turn, *run.calls.values())
        if work and (due := _due_time(work))
    }
    if run.parked_since is None:
        needed[Timer(run.id, run.epoch)] = DueTime(at=run.deadline)
    return needed


def is_due(state: Conversation | IdleConversation, timer: Timer, now: float | None) -> bool:
    """Whether the timer is still needed, and has not come early by the bus's clock `now`."""
    due = timers(state).get(timer)
    if due is None:
        return False
    return due.at is None or now is None or now >= due.at - CLOCK_TOLERANCE


def _due_time(work: Work) -> DueTime | None:
    if work.nonce:
        return DueTime(after=SECOND_LEASE_WAIT if work.silent else FIRST_LEASE_WAIT)
    return None if work.due is None else DueTime(at=work.due)


def jitter(work: Work) -> float:
    """From 0 to 1, different for each work and attempt, and the same on every replay."""
    return zlib.crc32(f"{work.attempt}/{work.id}".encode()) / 0xFFFFFFFF


def retry_delay(work: Work, failures: int) -> float:
    doubled = FIRST_DELAY * 2.0 ** min(failures - 1, 16)
    return min(doubled, LONGEST_DELAY) * (0.75 + jitter(work) / 2)
