"""Each of aiokafka's defects, provoked against a real broker."""

import asyncio
import gc
import os
import signal
import socket
import time
from contextlib import contextmanager, suppress
from itertools import count
from types import SimpleNamespace

import psutil
import pytest
from aiokafka import errors
from aiokafka.client import AIOKafkaClient
from aiokafka.codec import lz4_encode
from aiokafka.conn import AIOKafkaConnection
from aiokafka.consumer.group_coordinator import GroupCoordinator
from aiokafka.consumer.subscription_state import SubscriptionState
from aiokafka.protocol.commit import OffsetFetchRequest
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.protocol.produce import ProduceRequest

from tests.support.kafka import require_kafka
from tests.support.processes import new_namespace
from tests.support.records import Collector, read_topic
from tests.support.waiting import eventually
from toolbus import BusUnavailable, ConfigError
from toolbus.bus import Partition, Unsendable, open_bus
from toolbus.bus.kafka import cluster, connections, consumers, defects, fetcher, producer, sender
from toolbus.dev.broker import LocalKafka
from toolbus.dev.broker.nodes import brokers_known_to
from toolbus.wire.topics import Topic

pytestmark = pytest.mark.kafka

LOG = Topic("log", "any", "For tests", retention=3600)
ONLY = Partition("log", 0)


@pytest.fixture
async def bus(kafka):
    async with open_bus(kafka.url, new_namespace()) as opened:
        await opened.create([LOG], 1)
        await opened.send(ONLY, "key", b"0")
        yield opened


@contextmanager
def frozen(kafka):
    os.kill(kafka.pids[0], signal.SIGSTOP)
    try:
        # On a busy machine, some of its threads go on answering for a moment after the signal.
        while not all(map(_is_stopped, psutil.Process(kafka.pids[0]).threads())):
            time.sleep(0.005)
        yield
    finally:
        os.kill(kafka.pids[0], signal.SIGCONT)


def _is_stopped(thread):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(thread.id).status() == psutil.STATUS_STOPPED
    return True


def fail_offset_fetches(monkeypatch, error, times):
    """Turn the broker's next answers into the one that a loading or moved coordinator gives."""
    send, left = AIOKafkaClient.send, [times]

    async def tampered(self, node, request, **options):
        response = await send(self, node, request, **options)
        if isinstance(request, OffsetFetchRequest) and left[0]:
            left[0] -= 1
            response.topics, response.error_code = [], error.errno
        return response

    monkeypatch.setattr(AIOKafkaClient, "send", tampered)
    return left


@pytest.mark.parametrize(
    "error", [errors.GroupLoadInProgressError, errors.NotCoordinatorForGroupError]
)
async def test_a_failed_offset_fetch_does_not_rewind_the_group(bus, monkeypatch, error):
    await bus.send(ONLY, "key", b"1")
    async with Collector(bus, "group", ["log"]) as first:
        await eventually(lambda: first.records)
        await first.subscription.commit({ONLY: 1})

    left = fail_offset_fetches(monkeypatch, error, times=2)
    async with Collector(bus, "group", ["log"]) as second:
        assert await eventually(lambda: second.values) == [b"1"]
    assert left == [0]

    left[0] = 1
    assert await bus.committed("group") == {ONLY: 1}
    assert left == [0]


async def test_a_failed_batch_does_not_poison_later_ones(bus, monkeypatch):
    send, failures = AIOKafkaClient.send, [errors.UnknownError()]

    async def failing_once(self, node, request, **options):
        if isinstance(request, ProduceRequest) and failures:
            raise failures.pop()
        return await send(self, node, request, **options)

    monkeypatch.setattr(AIOKafkaClient, "send", failing_once)
    async with asyncio.timeout(20):
        await bus.send(ONLY, "key", b"1")
        await bus.send(ONLY, "key", b"2")

    assert not failures
    assert [record.value for record in await read_topic(bus, "log")] == [b"0", b"1", b"2"]


@pytest.mark.parametrize("rebuilds", [False, True])
async def test_a_send_to_a_frozen_broker_is_given_up_and_made_again(
    kafka, monkeypatch, caplog, rebuilds
):
    monkeypatch.setattr(cluster, "REQUEST_TIMEOUT_MS", 1000)
    monkeypatch.setattr(sender, "WARN_SECONDS", 0)
    monkeypatch.setattr(producer, "REBUILD_SECONDS", -1 if rebuilds else 100)
    async with open_bus(kafka.url, new_namespace()) as bus:
        await bus.create([LOG], 1)
        await bus.send(ONLY, "key", b"0")
        caplog.clear()
        with frozen(kafka):
            ack = bus.send(ONLY, "key", b"1")
            await eventually(lambda: "will keep trying" in caplog.text)
            assert not ack.done()
        await ack
        values = [record.value for record in await read_topic(bus, "log")]

    # Only a producer that has kept its id can be told that a batch is stored already.
    assert (sorted(set(values)) if rebuilds else values) == [b"0", b"1"]


async def test_closing_does_not_wait_for_a_frozen_broker(kafka, monkeypatch):
    monkeypatch.setattr(defects, "STOP_SECONDS", 0.1)
    monkeypatch.setattr(sender, "FLUSH_SECONDS", 0.1)
    before = asyncio.all_tasks()
    opening = open_bus(kafka.url, new_namespace())
    bus = await opening.__aenter__()
    await bus.create([LOG], 1)
    await bus.send(ONLY, "key", b"0")
    member = Collector(bus, "group", ["log"])
    await eventually(lambda: member.records)

    with frozen(kafka):
        ack = bus.send(ONLY, "key", b"1")
        async with asyncio.timeout(10):
            await member.subscription.close()
            await opening.__aexit__(None, None, None)
        await eventually(lambda: asyncio.all_tasks() <= before, seconds=10)

    with pytest.raises(BusUnavailable, match="closed before"):
        await ack


async def test_a_commit_that_fails_after_it_was_given_up_logs_no_error(bus, monkeypatch, caplog):
    async def failing_late(*_):
        await given_up.wait()
        raise errors.RequestTimedOutError

    given_up = asyncio.Event()
    monkeypatch.setattr(consumers, "COMMIT_SECONDS", 0.01)
    monkeypatch.setattr(GroupCoordinator, "_do_commit_offsets", failing_late)
    async with Collector(bus, "group", ["log"]) as member:
        await eventually(lambda: member.records)
        assert not await member.subscription.commit({ONLY: 1})
        given_up.set()
    gc.collect()

    assert "never retrieved" not in caplog.text


async def test_a_consumer_whose_fetches_keep_failing_is_rebuilt(bus, monkeypatch, caplog):
    async def fail(*_, **__):
        raise errors.NodeNotReadyError

    monkeypatch.setattr(fetcher, "STUCK_SECONDS", 1.0)
    async with Collector(bus, "group", ["log"]) as member:
        await eventually(lambda: member.records)
        member.subscription._fetcher._client = SimpleNamespace(
            send=fail,
            force_metadata_update=lambda: None,
            cluster=member.subscription._fetcher._client.cluster,
        )
        await eventually(lambda: "fetching has failed" in caplog.text)
        await bus.send(ONLY, "key", b"1")

        await eventually(lambda: b"1" in member.values)


async def test_a_stop_that_ends_halfway_leaves_no_task_behind(bus, monkeypatch):
    async def cancelled_unasked(self):
        raise asyncio.CancelledError

    before = asyncio.all_tasks()
    member = Collector(bus, "group", ["log"])
    await eventually(lambda: member.records)
    monkeypatch.setattr(GroupCoordinator, "close", cancelled_unasked)

    await member.subscription.close()

    await eventually(lambda: asyncio.all_tasks() <= before, seconds=5)


@pytest.mark.parametrize("failing_write", range(1, 8))
async def test_a_write_to_a_connection_just_lost_is_tried_again(bus, monkeypatch, failing_write):
    """New clients make these writes: to bootstrap, to agree on versions, and then to ask."""
    write, writes = asyncio.StreamWriter.write, count(1)

    def as_under_uvloop(writer, data):
        if next(writes) == failing_write:
            writer.transport.abort()
            raise RuntimeError("unable to perform operation; the handler is closed")
        write(writer, data)

    await bus._admin.close()
    monkeypatch.setattr(asyncio.StreamWriter, "write", as_under_uvloop)

    assert await bus.ends([ONLY]) == {ONLY: 1}
    assert next(writes) > failing_write


async def test_a_server_that_accepts_and_never_answers_is_reported(monkeypatch):
    monkeypatch.setattr(connections, "CONNECT_SECONDS", 0.3)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"kafka://127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(BusUnavailable, match="takes a connection, but gives no answer"):
            async with asyncio.timeout(5), open_bus(url, "test"):
                pass


async def test_a_refused_topic_is_an_error(bus):
    with pytest.raises(ConfigError, match=r"refused to create topic .*bad name"):
        await bus.create([Topic("bad name", "any", "For tests", retention=1)], 1)


async def test_a_refused_setting_can_be_left_out(kafka, monkeypatch):
    compacted = Topic("table", "any", "For tests")
    monkeypatch.setenv("TOOLBUS_KAFKA_TOPIC_CONFIG", "segment.ms=0")
    async with open_bus(kafka.url, new_namespace()) as bus:
        with pytest.raises(ConfigError, match=r"segment\.ms.*with TOOLBUS_KAFKA_TOPIC_CONFIG"):
            await bus.create([compacted], 1)

    monkeypatch.setenv("TOOLBUS_KAFKA_TOPIC_CONFIG", "segment.ms=")
    async with open_bus(kafka.url, new_namespace()) as bus:
        await bus.create([compacted], 1)
        config = (await bus.describe())["table"].config

    assert (config["cleanup.policy"], config["segment.ms"]) == ("compact", "604800000")


async def test_a_record_that_a_topics_rules_refuse_is_not_sent_for_ever(bus):
    config = {"message.timestamp.type": "CreateTime", "message.timestamp.before.max.ms": "0"}
    await bus.create([SimpleNamespace(name="strict", partitions=1, config=config)], 1)

    with pytest.raises(Unsendable, match="InvalidTimestamp"):
        # A record that arrives within its own millisecond is taken.
        for _ in range(1000):
            await bus.send(Partition("strict", 0), "key", b"late")


@pytest.mark.timeout(300)
async def test_a_topic_made_while_a_broker_is_down_has_all_its_replicas(tmp_path):
    require_kafka()
    with LocalKafka(tmp_path, nodes=3) as kafka:
        kafka.kill(0)
        port = int(kafka.url.rpartition(":")[2])
        await eventually(lambda: brokers_known_to(port) == 2, seconds=90)
        async with open_bus(kafka.url, new_namespace()) as bus:
            await bus.create([LOG], 1)
            await bus.send(ONLY, "key", b"0")
            facts = (await bus.describe())["log"]
        for node in (1, 2):
            kafka.kill(node)

    assert (facts.replicas, facts.in_sync, facts.config["min.insync.replicas"]) == (3, 2, "2")


def test_batches_are_compressed_at_the_fast_level():
    text = b" ".join(str(n * n).encode() for n in range(5000))
    batches = producer.Producer(None)
    batches._identity = (1, 0)

    size = len(batches.batch_for(ONLY, [(b"key", text)], 2 * len(text), compressed=True).data)
    assert abs(size - len(lz4_encode(text, 0))) < 200 < abs(size - len(lz4_encode(text, 9)))


async def test_a_member_stays_in_its_group_though_aiokafka_sees_no_poll(bus, monkeypatch):
    day_of_idling = property(lambda _: 86_400)
    monkeypatch.setattr(SubscriptionState, "fetcher_idle_time", day_of_idling)
    async with Collector(bus, "group", ["log"], lambda each: each.pause(ONLY)) as member:
        await eventually(lambda: member.partitions)
        # Two heartbeats, at each of which aiokafka would leave the group.
        await asyncio.sleep(2.2)
        member.subscription.resume(ONLY)

        await eventually(lambda: member.records)
        assert member.revocations == 0
        assert len(await bus.members("group")) == 1


async def test_a_refused_record_fails_alone_among_those_that_left_with_it(bus):
    small = Topic("small", "any", "For tests", retention=3600)
    limit = small.config | {"max.message.bytes": "1000"}
    await bus.create([SimpleNamespace(name="small", partitions=1, config=limit)], 1)
    await bus.send(Partition("small", 0), "key", b"fits")

    acks = [bus.send(ONLY, "key", b"1"), bus.send(Partition("small", 0), "key", os.urandom(2000))]
    fine, refused = await asyncio.gather(*acks, return_exceptions=True)

    assert fine is None and isinstance(refused, Unsendable)
    await bus.send(Partition("small", 0), "key", b"fits too")
    assert bus.backlog == 0


async def test_a_follower_that_is_closed_as_it_starts_leaves_no_connection_open(kafka, monkeypatch):
    opened, asked, send = [], asyncio.Event(), AIOKafkaConnection.send

    def noted(connection, request, *arguments, **options):
        opened.append(connection)
        if isinstance(request, MetadataRequest):
            asked.set()
        return send(connection, request, *arguments, **options)

    async with open_bus(kafka.url, new_namespace()) as bus:
        monkeypatch.setattr(AIOKafkaConnection, "send", noted)
        follower = bus.follow({}, None)
        await asked.wait()
        await follower.close()

        assert opened and not any(connection.connected() for connection in opened)


async def test_new_topics_are_looked_up_together_for_their_ends(bus, monkeypatch):
    names = [f"tool-{number}" for number in range(30)]
    await bus.create([Topic(name, "any", "For tests", retention=3600) for name in names], 1)
    asked, send = [], AIOKafkaConnection.send

    def noted(connection, request, *arguments, **options):
        if isinstance(request, MetadataRequest):
            asked.append(
                sum(topic.startswith(f"{bus.namespace}.tool-") for topic in request._topics or ())
            )
        return send(connection, request, *arguments, **options)

    monkeypatch.setattr(AIOKafkaConnection, "send", noted)
    partitions = [Partition(name, 0) for name in names]

    assert await bus.ends(partitions) == dict.fromkeys(partitions, 0)
    # A request is repeated while the broker is still making the topics, but it names them all.
    assert set(asked) <= {0, len(names)}
