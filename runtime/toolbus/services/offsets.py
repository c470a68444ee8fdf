"""Which offset may be committed when records are finished in any order."""

from collections import deque


class OffsetLedger:
    """For one partition, from its assignment to its revocation."""

    def __init__(self) -> None:
        self.committable: int | None = None
        self._open: deque[int] = deque()
        self._settled: set[int] = set()

    def open(self, offset: int) -> None:
        self._open.append(offset)

    def settle(self, offset: int) -> None:
        self._settled.add(offset)
        while self._open and self._open[0] in self._settled:
            first = self._open.popleft()
            self._settled.remove(first)
            self.committable = first + 1
