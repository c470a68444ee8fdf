"""Arms the timers that conversations need. One that fires is appended to the inbox."""

import asyncio
import time
from collections.abc import Callable, Mapping

from toolbus.core.state import Conversation, Resting
from toolbus.core.timers import Timer, Wake, timers
from toolbus.wire.inbox import TimerFired

# Most timers are void again within moments, and need never be armed.
ARM_SECONDS = 0.2


class Alarms:
    def __init__(
        self,
        conversations: Mapping[str, Conversation | Resting],
        fire: Callable[[TimerFired], object],
    ) -> None:
        self._conversations, self._fire = conversations, fire
        self._loop = asyncio.get_running_loop()
        self._armed: dict[str, dict[Timer, asyncio.TimerHandle]] = {}
        self._changed: dict[str, None] = {}
        self._arming: asyncio.TimerHandle | None = None

    def update(self, key: str) -> None:
        self._changed[key] = None
        self._arming = self._arming or self._loop.call_later(ARM_SECONDS, self._arm)

    def _arm(self) -> None:
        changed, self._changed, self._arming = self._changed, {}, None
        for key in changed:
            before = self._armed.pop(key, {})
            if state := self._conversations.get(key):
                self._armed[key] = {
                    timer: before.pop(timer) if timer in before else self._set(timer, wake)
                    for timer, wake in timers(state).items()
                }
            for void in before.values():
                void.cancel()

    def _set(self, timer: Timer, wake: Wake) -> asyncio.TimerHandle:
        delay = wake.after if wake.at is None else wake.at - time.time()
        return self._loop.call_later(delay, self._ring, timer)

    def _ring(self, timer: Timer) -> None:
        self._fire(TimerFired(id=timer.id, epoch=timer.epoch))

    def cancel(self) -> None:
        if self._arming:
            self._arming.cancel()
        for armed in self._armed.values():
            for handle in armed.values():
                handle.cancel()
