"""When a model worker leaves a failing model alone, for all its conversations at once."""

from dataclasses import dataclass, replace

FAILURES_TO_TRIP = 5
PROBE_SECONDS = 1.0
LONGEST_PAUSE = 300.0


@dataclass(frozen=True, slots=True)
class Breaker:
    tripped: bool = False
    failures: int = 0
    paused_until: float = 0
    """What the provider asked for. It holds even if a call that was in flight succeeds."""
    next_probe: float = 0

    def admit(self, now: float) -> tuple["Breaker", float]:
        """How long a request must wait; 0 lets it through. While tripped, one a second passes."""
        wait = max(self.paused_until, self.next_probe if self.tripped else 0) - now
        if wait > 0:
            return self, wait
        return replace(self, next_probe=now + PROBE_SECONDS) if self.tripped else self, 0

    def failed(self, now: float, *, rate_limited: bool, retry_after: float | None) -> "Breaker":
        return Breaker(
            tripped=self.tripped or rate_limited or self.failures + 1 >= FAILURES_TO_TRIP,
            failures=self.failures + 1,
            paused_until=max(self.paused_until, now + min(retry_after or 0, LONGEST_PAUSE)),
            next_probe=self.next_probe if self.tripped else now + PROBE_SECONDS,
        )

    def answered(self) -> "Breaker":
        return Breaker(paused_until=self.paused_until)
