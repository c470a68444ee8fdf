"""A namespace's core topics, and which partition of them a record belongs on."""

import asyncio
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from toolbus.bus import Bus, Partition
from toolbus.errors import ConfigError
from toolbus.namespace.catalogs import Table
from toolbus.wire import topics
from toolbus.wire.base import Decoder, encode
from toolbus.wire.ids import call_partition, conversation_key, partition_of
from toolbus.wire.inbox import Input
from toolbus.wire.signing import KEY_VARIABLE, Keyring
from toolbus.wire.tools import Layout, Route
from toolbus.wire.work import Answer, ToolCall

_LAYOUT_KEY = "@layout"
# A conversation has the same partition number in each of these.
_ALIGNED = (topics.INBOX, topics.SNAPSHOTS, topics.EVENTS)


@dataclass(frozen=True, slots=True)
class Namespace:
    bus: Bus
    partitions: dict[str, int]
    may_create: bool = False
    keyring: Keyring = field(default_factory=Keyring)

    def partition(self, topic: topics.Topic, any_id: str) -> Partition:
        number = partition_of(conversation_key(any_id), self.partitions[topic.name])
        return Partition(topic.name, number)

    def post(self, record: Input, partition: Partition | None = None) -> asyncio.Future[None]:
        """Append to the inbox of the record's conversation."""
        partition = partition or self.partition(topics.INBOX, record.id)
        value = self.keyring.sign(encode(record))
        return self.bus.send(partition, conversation_key(record.id), value)

    def send_events(self, topic: topics.Topic, run: str, batch: bytes) -> asyncio.Future[None]:
        return self.bus.send(self.partition(topic, run), run, batch)

    def send_answer(self, conversation: str, answer: Answer) -> asyncio.Future[None]:
        return self.bus.send(
            self.partition(topics.DELTAS, conversation), answer.nonce, encode(answer)
        )

    def send_call(self, route: Route, call: ToolCall) -> asyncio.Future[None]:
        partition = Partition(route.topic, call_partition(call.id, route.partitions))
        return self.bus.send(partition, call.id, encode(call))


class _Layouts(Table[Layout]):
    def _is_entry(self, key: str) -> bool:
        return key == _LAYOUT_KEY


async def ensure_topics(
    bus: Bus, wanted: Sequence[topics.Topic], partitions: int, *, may_create: bool
) -> dict[str, int]:
    if may_create:
        return await bus.create(wanted, partitions)
    counts = await bus.topics()
    if missing := [f"{bus.namespace}.{each.name}" for each in wanted if each.name not in counts]:
        raise ConfigError(
            f"These topics do not exist, or may not be seen: {', '.join(missing[:5])}. Create the "
            "topics and ACLs that `toolbus topics plan APP` prints, or let a role create them."
        )
    return {topic.name: counts[topic.name] for topic in wanted}


async def create_namespace(bus: Bus, partitions: int, *, may_create: bool = True) -> Namespace:
    """Create what is missing. The first role to start decides the number of partitions."""
    first = [topics.INBOX] if may_create else topics.CORE_TOPICS
    inbox = (await ensure_topics(bus, first, partitions, may_create=may_create))[topics.INBOX.name]
    wanted = [
        replace(topic, partitions=inbox) if topic in _ALIGNED else topic
        for topic in topics.CORE_TOPICS
    ]
    counts = await ensure_topics(bus, wanted, partitions, may_create=may_create)
    async with _Layouts(bus, topics.TOOLS, Decoder(Layout)) as layouts:
        layout = layouts.entries.get(_LAYOUT_KEY)
        _check_alignment(counts, layout.inbox_partitions if layout else inbox)
    if may_create:
        # Credentials from before these topics existed may not create them. The aggregator warns.
        with suppress(ConfigError):
            await bus.create(topics.BLOB_TOPICS, inbox)
    namespace = Namespace(bus, counts, may_create, _keyring(bus))
    # A role that may not create topics may not be allowed to write this. An aggregator then does.
    if layout is None and may_create:
        await record_layout(namespace)
    return namespace


async def find_namespace(bus: Bus) -> Namespace | None:
    """It creates nothing, so that a mistyped name leaves no empty namespace behind."""
    counts = await bus.topics()
    if any(topic.name not in counts for topic in topics.CORE_TOPICS):
        return None
    _check_alignment(counts, counts[topics.SNAPSHOTS.name])
    return Namespace(bus, counts, keyring=_keyring(bus))


def _keyring(bus: Bus) -> Keyring:
    return Keyring.parse(os.environ.get(KEY_VARIABLE, ""), bus.namespace)


async def record_layout(namespace: Namespace) -> None:
    async with _Layouts(namespace.bus, topics.TOOLS, Decoder(Layout)) as layouts:
        if _LAYOUT_KEY not in layouts.entries:
            inbox = namespace.partitions[topics.INBOX.name]
            await layouts.write({_LAYOUT_KEY: Layout(inbox_partitions=inbox)})


def _check_alignment(counts: dict[str, int], expected: int) -> None:
    for topic in _ALIGNED:
        if counts[topic.name] != expected:
            raise ConfigError(
                f"Topic {topic.name} has {counts[topic.name]} partitions, but this namespace was "
                f"laid out for {expected}, so conversations would lose their state. "
                "The number cannot change: move to a new namespace."
            )
