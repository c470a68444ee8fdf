"""Workarounds for aiokafka's defects. Those about connections are in `connections.py`."""

import asyncio
import sys
from collections.abc import Awaitable, Callable, Collection
from functools import partial
from typing import Any, NamedTuple

from aiokafka import AIOKafkaConsumer, TopicPartition, errors
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.client import AIOKafkaClient, ConnectionGroup
from aiokafka.codec import lz4_encode
from aiokafka.consumer.fetcher import READ_UNCOMMITTED
from aiokafka.coordinator.protocol import ConsumerProtocolMemberAssignment
from aiokafka.protocol.commit import OffsetFetchRequest
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.record.default_records import DefaultRecordBatchBuilder

STOP_SECONDS = 3.0

FORBIDDEN = (errors.TopicAuthorizationFailedError, errors.GroupAuthorizationFailedError)


def client_of(owner: AIOKafkaConsumer | AIOKafkaAdminClient) -> AIOKafkaClient:
    return owner._client


async def stop_fetcher(consumer: AIOKafkaConsumer) -> None:
    """Leave a started consumer only its group to look after. It has no setting for that."""
    fetching = consumer._fetcher.error_future
    fetching.cancel()
    await asyncio.wait([fetching])


def raise_group_error(consumer: AIOKafkaConsumer) -> None:
    """Raise what has gone wrong with the membership, as only a poll otherwise would."""
    consumer._coordinator.check_errors()


def on_connection_closed(client: AIOKafkaClient, notify: Callable[[], None]) -> None:
    """Report closed connections. aiokafka reconnects silently, even if the broker's log changed."""
    original = client._on_connection_closed

    def closed(connection: object, reason: object) -> None:
        original(connection, reason)
        notify()

    client._on_connection_closed = closed


async def find_leaders(consumer: AIOKafkaConsumer, partitions: Collection[TopicPartition]) -> None:
    """Look up unknown topics together, before a query for their offsets.

    The query itself looks up one topic every 100 ms, so with many topics it would time out.
    """
    client = consumer._client
    if any(client.cluster.leader_for_partition(each) is None for each in partitions):
        await client.set_topics(client._topics | {each.topic for each in partitions})


async def committed_offsets(
    admin: AIOKafkaAdminClient, group: str
) -> dict[TopicPartition, tuple[int, str | None]]:
    """Return offsets and their metadata. The admin's own method ignores a loading coordinator."""
    request = OffsetFetchRequest(group, None)
    response = await admin._send_request(request, await admin.find_coordinator(group))
    if response.error_code:
        raise errors.for_code(response.error_code)()
    return {
        TopicPartition(topic, number): (offset, metadata)
        for topic, partitions in response.topics
        for number, offset, metadata, code in partitions
        if not code and offset >= 0
    }


class Group(NamedTuple):
    state: str
    members: list[tuple[str, list[TopicPartition]]]
    """Each member's client id and partitions."""


async def describe_group(admin: AIOKafkaAdminClient, group: str) -> Group:
    """Describe one group. aiokafka misreads a reply about several, and raises no errors."""
    (response,) = await admin.describe_consumer_groups([group])
    code, _, state, _, _, members, *_ = response.groups[0]
    if code not in (0, errors.GroupIdNotFound.errno):
        raise errors.for_code(code)()
    decode = ConsumerProtocolMemberAssignment.decode
    return Group(
        state,
        [(client, decode(held).partitions() if held else []) for _, client, _, _, held in members],
    )


async def topic_configs(admin: AIOKafkaAdminClient, topics: list[str]) -> dict[str, dict[str, str]]:
    """Return each topic's settings. A topic that may not be described has none, with no error."""
    resources = [ConfigResource(ConfigResourceType.TOPIC, topic) for topic in topics]
    return {
        topic: {name: value for name, value, *_ in settings}
        for response in await admin.describe_configs(resources)
        for _, _, _, topic, settings in response.resources
    }


async def fetch_once(
    consumer: AIOKafkaConsumer, source: TopicPartition, offset: int, size: int
) -> tuple[bytes, int]:
    """Fetch from any offset, and return the batches and the partition's end.

    A consumer can do so only by seeking, one place at a time, and behind its fetch in flight.
    """
    client = consumer._client
    await client._wait_on_metadata(source.topic)
    leader = client.cluster.leader_for_partition(source)
    if leader in (None, -1):
        raise errors.LeaderNotAvailableError()
    wanted = [(source.topic, [(source.partition, offset, size)])]
    request = FetchRequest(0, 0, size, READ_UNCOMMITTED, wanted)
    # This is the client's second connection, so that no query for offsets waits behind a fetch.
    response = await client.send(leader, request, group=ConnectionGroup.COORDINATION)
    ((_, ((_, code, end, *_, data),)),) = response.topics
    if code == errors.OffsetOutOfRangeError.errno:
        return b"", offset
    if code:
        raise errors.for_code(code)(source.topic)
    return data or b"", end


def creation_failures(response: Any) -> dict[str, Exception]:
    """Return the error of each refused topic, since `create_topics` does not raise for them."""
    return {
        topic: errors.for_code(code)(detail or errors.for_code(code).__name__)
        for topic, code, detail in response.topic_errors
        if code not in (0, errors.TopicAlreadyExistsError.errno)
    }


def _as_quiet_task(step: Awaitable[object]) -> asyncio.Future[object]:
    """Start a task whose failure asyncio does not log, even if nobody awaits it."""
    task = asyncio.ensure_future(step)
    task.add_done_callback(lambda done: done.cancelled() or done.exception())
    return task


def quieten_late_commits(consumer: AIOKafkaConsumer) -> None:
    """aiokafka goes on with a commit that was given up, and asyncio would log its failure."""
    commit = consumer._coordinator._do_commit_offsets
    consumer._coordinator._do_commit_offsets = lambda *given: _as_quiet_task(commit(*given))


async def _with_stop_timeout(step: Awaitable[object]) -> None:
    """Await the step briefly in its own task, as `stop()` can raise a stray `CancelledError`."""
    task = _as_quiet_task(step)
    try:
        await asyncio.wait([task], timeout=STOP_SECONDS)
    finally:
        task.cancel()


async def start_whole(start: Awaitable[None]) -> None:
    """If cancelled, give the start time to end. Cut short, it never closes its first connection."""
    starting = asyncio.ensure_future(start)
    try:
        await asyncio.shield(starting)
    except asyncio.CancelledError:
        await _with_stop_timeout(starting)
        raise


async def discard_consumer(consumer: AIOKafkaConsumer) -> None:
    """Force a consumer to stop. `stop()` can hang, or leave tasks that keep the partitions."""
    await _with_stop_timeout(consumer.stop())
    for name in ("_coordination_task", "_heartbeat_task", "_commit_refresh_task"):
        if task := getattr(consumer._coordinator, name, None):
            task.cancel()
    if consumer._fetcher:
        await _with_stop_timeout(consumer._fetcher.close())
    await discard_client(consumer._client)


async def discard_client(client: AIOKafkaClient) -> None:
    await _with_stop_timeout(client.close())


# aiokafka has no setting for the level, and its own, 9, takes several times as long for a tenth
# fewer bytes. The codec has to stay LZ4, which is all that readers have been asked to support.
vars(sys.modules[DefaultRecordBatchBuilder.__module__])["lz4_encode"] = partial(lz4_encode, level=0)
