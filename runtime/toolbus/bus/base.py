"""The narrow contract between the roles and a log of records."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from typing import NamedTuple, Protocol

from toolbus.wire.base import MIB
from toolbus.wire.topics import MAX_RECORD_BYTES, Topic

# While more bytes than this are unacknowledged, aggregators and clients take no new work.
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
    """The number of in-sync replicas of the partition that has the fewest."""
    config: Mapping[str, str]
    """The topic's settings. They are empty if these credentials may not read them."""


class Unsendable(Exception):
    """The bus will never take this record, however often it is tried."""


class TooLarge(Unsendable):
    """The record is refused only for its size, so the topic would take a smaller one."""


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
        """The partitions start unpaused at the committed offset. Pause or seek here if need be."""

    def deliver(self, records: Sequence[Delivery]) -> None: ...

    def reconnected(self) -> None:
        """A connection broke, and the broker may have come back with another log.

        Records that were fetched meanwhile are still delivered, unless this seeks elsewhere.
        """

    async def revoked(self) -> None:
        """Give up every partition. This is the last chance to commit, and must be brief."""


class Subscription(Protocol):
    """Controls a member's consumer. A method does nothing for a partition that is not assigned."""

    @property
    def joined(self) -> bool: ...

    def pause(self, partition: Partition) -> None: ...

    def resume(self, partition: Partition) -> None: ...

    def seek(self, partition: Partition, offset: int) -> None: ...

    async def commit(self, offsets: Mapping[Partition, int]) -> bool:
        """Return whether the commit worked. A failure only means that records come again."""

    async def close(self) -> None:
        """Revoke the member's partitions, then leave the group."""


class Bus(Protocol):
    """A log of records. Topics and groups are named without the namespace, which the bus adds.

    A query that gets no answer in time raises `BusUnavailable`.
    """

    namespace: str

    @property
    def backlog(self) -> int:
        """Bytes sent and not yet acknowledged."""

    def problem(self) -> str | None:
        """Say why the bus seems to be down, judging by this process's consumers, or return None."""

    async def create(self, topics: Sequence[Topic], partitions: int) -> dict[str, int]:
        """Create the missing topics, and return the real partition count of each topic given."""

    async def topics(self) -> dict[str, int]: ...

    async def describe(self) -> dict[str, TopicFacts]: ...

    async def spans(self, topic: str) -> dict[Partition, Span]: ...

    async def ends(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        """Return each partition's next offset. One query covers any number of topics."""

    async def committed(self, group: str) -> dict[Partition, int]: ...

    async def members(self, group: str) -> int: ...

    def send(self, partition: Partition, key: str, value: bytes | None) -> asyncio.Future[None]:
        """Queue a record behind the partition's earlier ones. A value of None makes a tombstone.

        The bus keeps trying until the record is durable or `Unsendable`, so it may be stored twice.
        Cancelling the future does not withdraw the record.
        """

    def follow(self, starts: Mapping[Partition, int], reader: Reader) -> Follower:
        """Read from these offsets on, with no group. Nothing more is read while `reader` runs."""

    def subscribe(self, group: str, topics: Sequence[str], member: Member) -> Subscription: ...

    async def close(self) -> None: ...
