"""When records go out. A request costs far more than a record, so a busy sender waits for more."""

import asyncio
from collections.abc import Callable

LONGEST_WAIT = 0.016
# One turn's calls make a round of about this many, and a lone run should not wait.
FEW_RECORDS = 5
WAIT_PER_RECORD = 0.002


class Pacer:
    def __init__(self, begin_round: Callable[[], None]) -> None:
        self.records = 0
        """Since the last round."""
        self._begin_round = begin_round
        self._loop = asyncio.get_running_loop()
        self._usual = 0.0
        self._last = 0.0
        self._next: asyncio.Handle | None = None
        self._stopped = False

    def request_round(self) -> None:
        if self._next is None and not self._stopped:
            gap = min((self._usual - FEW_RECORDS) * WAIT_PER_RECORD, LONGEST_WAIT)
            self._next = self._loop.call_later(self._last + gap - self._loop.time(), self._begin)

    def _begin(self) -> None:
        self._usual += (self.records - self._usual) / 4
        self.records, self._last, self._next = 0, self._loop.time(), None
        self._begin_round()

    def stop(self) -> None:
        self._stopped = True
        if self._next:
            self._next.cancel()
