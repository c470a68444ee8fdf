"""The narrow contract between the roles and a log of records."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from typing import NamedTuple, Protocol

from toolbus.wire.base import MIB
from toolbus.wire.topics import MAX_RECORD_BYTES, Topic

# Past this many unacknowledged bytes, those who produce work stop taking more.
MAX_BACKLOG_BYTES = 64 * MIB


class Partition(NamedTuple):
    topic: str
    number: int


class Delivery(NamedTuple):
    partition: Partition
    offset: int
    key: str
    value: bytes | None
    at: float
    """Unix time at which the bus appended it."""


class Span(NamedTuple):
    start: int
    end: int
    """The offset that the next record will get."""


class TopicFacts(NamedTuple):
    replicas: int
    in_sync: int
    """Of its worst partition."""
    config: Mapping[str, str]
    """Empty if it may not be read."""


class Unsendable(Exception):
    """The bus will never take this record, however often it is tried."""


class TooLarge(Unsendable):
    """The fault is this record's size, so the topic would take a smaller one."""


def size_problem(key: str, value: bytes | None) -> Unsendable | None:
    size = len(key) + len(value or b"")
    if size <= MAX_RECORD_BYTES:
        return None
    return TooLarge(f"the record has {size:,} bytes, and the limit is {MAX_RECORD_BYTES:,}")


Reader = Callable[[Sequence[Delivery]], Awaitable[None]]


class Follower(Protocol):
    async def reach(self, ends: Mapping[Partition, int]) -> None:
        """Return once every record before these offsets has been delivered."""

    async def close(self) -> None: ...


class Member(Protocol):
    """One member of a consumer group. Polling goes on by itself; use `pause` to hold it back."""

    def assigned(self, partitions: Collection[Partition]) -> None:
        """They start unpaused, at the committed offset. Pause or seek here to change that."""

    def deliver(self, records: Sequence[Delivery]) -> None: ...

    def reconnected(self) -> None:
        """A connection broke, and the broker may have come back with another log.

        Records that were fetched meanwhile are still delivered, unless this seeks elsewhere.
        """

    async def revoked(self) -> None:
        """Every partition is going. This is the last chance to commit, and must be brief."""


class Subscription(Protocol):
    """Calls about a partition that is not assigned do nothing."""

    @property
    def joined(self) -> bool: ...

    def pause(self, partition: Partition) -> None: ...

    def resume(self, partition: Partition) -> None: ...

    def seek(self, partition: Partition, offset: int) -> None: ...

    async def commit(self, offsets: Mapping[Partition, int]) -> bool:
        """Whether it worked. A failure only means that records come again."""

    async def close(self) -> None:
        """Revoke, then leave the group."""


class Bus(Protocol):
    """Topics and groups are named without the namespace, which the bus adds.

    A question that gets no answer in time raises `BusUnavailable`.
    """

    namespace: str

    @property
    def backlog(self) -> int:
        """Bytes sent and not yet acknowledged."""

    def problem(self) -> str | None:
        """Why the bus seems to be down, judged by what this process's consumers have heard."""

    async def create(self, topics: Sequence[Topic], partitions: int) -> dict[str, int]:
        """Create the missing ones, and return the real partition count of each."""

    async def topics(self) -> dict[str, int]: ...

    async def describe(self) -> dict[str, TopicFacts]: ...

    async def spans(self, topic: str) -> dict[Partition, Span]: ...

    async def ends(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        """The offsets that their next records will get. Any number of topics costs one question."""

    async def committed(self, group: str) -> dict[Partition, int]: ...

    async def members(self, group: str) -> int: ...

    def send(self, partition: Partition, key: str, value: bytes | None) -> asyncio.Future[None]:
        """Queue a record behind the partition's earlier ones. No value makes a tombstone.

        The bus keeps trying until the record is durable or `Unsendable`, so it may land twice.
        Cancelling the future does not take it back.
        """

    def follow(self, starts: Mapping[Partition, int], reader: Reader) -> Follower:
        """Read from these offsets on, with no group. Nothing more is read while `reader` runs."""

    def subscribe(self, group: str, topics: Sequence[str], member: Member) -> Subscription: ...

    async def close(self) -> None: ...
