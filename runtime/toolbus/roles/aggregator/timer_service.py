"""Arms the timers that conversations need. One that fires is appended to the inbox.

Due times are on the bus's clock, which this machine's may differ from by hours. So the bus's time
is worked out from the times at which records were appended, and this machine only counts seconds.
"""

import asyncio
import logging
from collections.abc import Callable, Mapping
from functools import partial

from toolbus.fold.state import Conversation, IdleConversation
from toolbus.fold.timers import CLOCK_TOLERANCE, DueTime, Timer, timers
from toolbus.wire.ids import conversation_key
from toolbus.wire.inbox import TimerFired

log = logging.getLogger(__name__)

# Most timers are replaced within moments, so arming waits this long and skips those.
ARM_SECONDS = 0.2
# A timer fires again if it could not be sent, or if it is still needed after it was.
RESEND_SECONDS = 1.0
REPEAT_SECONDS = 30.0


class TimerService:
    def __init__(
        self,
        conversations: Mapping[str, Conversation | IdleConversation],
        post: Callable[[TimerFired], asyncio.Future[None]],
    ) -> None:
        self._conversations, self._post = conversations, post
        self._loop = asyncio.get_running_loop()
        self._armed: dict[str, dict[Timer, asyncio.TimerHandle]] = {}
        self._changed: dict[str, None] = {}
        self._arming: asyncio.TimerHandle | None = None
        self._clock_offset: float | None = None
        """The bus's clock minus the event loop's. Nothing is armed until it is known."""

    @property
    def now(self) -> float | None:
        return None if self._clock_offset is None else self._loop.time() + self._clock_offset

    def see_time(self, at: float) -> None:
        """Take the time of a recent record. The bus's clock shows at least that."""
        if self.now is None or at > self.now + CLOCK_TOLERANCE / 4:
            self._set_clock(at)

    def see_ignored(self, fired: TimerFired, at: float) -> None:
        """The fold has ignored a timer. If that is because it came early, the clock is wrong."""
        state = self._conversations.get(conversation_key(fired.id))
        if self.now is not None and state and Timer(fired.id, fired.epoch) in timers(state):
            self._set_clock(at)

    def _set_clock(self, at: float) -> None:
        self.cancel()
        self._clock_offset = at - self._loop.time()
        for key in self._conversations:
            self.update(key)

    def update(self, key: str) -> None:
        if self._clock_offset is not None:
            self._changed[key] = None
            self._arming = self._arming or self._loop.call_later(ARM_SECONDS, self._arm)

    def _arm(self) -> None:
        changed, self._changed, self._arming = self._changed, {}, None
        for key in changed:
            before = self._armed.pop(key, {})
            if state := self._conversations.get(key):
                self._armed[key] = {
                    timer: before.pop(timer) if timer in before else self._set(timer, due)
                    for timer, due in timers(state).items()
                }
            for unneeded in before.values():
                unneeded.cancel()

    def _set(self, timer: Timer, due: DueTime) -> asyncio.TimerHandle:
        delay = due.after if due.at is None else due.at - (self.now or 0)
        return self._loop.call_later(delay, self._fire, timer)

    def _fire(self, timer: Timer) -> None:
        ack = self._post(TimerFired(id=timer.id, epoch=timer.epoch))
        ack.add_done_callback(partial(self._arm_again, timer))

    def _arm_again(self, timer: Timer, ack: asyncio.Future[None]) -> None:
        error = ack.exception()
        armed = self._armed.get(conversation_key(timer.id), {})
        if timer in armed:
            if error:
                log.error("A timer could not be sent, and will fire again: %s", error)
            armed[timer].cancel()
            armed[timer] = self._set(
                timer, DueTime(after=RESEND_SECONDS if error else REPEAT_SECONDS)
            )

    def cancel(self) -> None:
        """Disarm everything, until the clock is set again."""
        if self._arming:
            self._arming.cancel()
        for armed in self._armed.values():
            for handle in armed.values():
                handle.cancel()
        self._armed, self._changed, self._arming, self._clock_offset = {}, {}, None, None
