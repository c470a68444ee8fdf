"""Fetch sessions and idempotent batches, against a real broker whose answers get lost."""

import asyncio
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest
from aiokafka import AIOKafkaProducer, TopicPartition, errors
from aiokafka.admin import AIOKafkaAdminClient, RecordsToDelete
from aiokafka.client import AIOKafkaClient
from aiokafka.protocol.commit import OffsetCommitRequest
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.protocol.produce import ProduceRequest

from tests.support.kafka import require_kafka
from tests.support.processes import new_namespace
from tests.support.records import Collector, read_topic
from tests.support.waiting import eventually
from toolbus.bus import Partition, Unsendable, open_bus
from toolbus.bus.kafka.fetcher import RECORDS_AT_ONCE
from toolbus.dev.broker import LocalKafka
from toolbus.wire.topics import Topic

pytestmark = pytest.mark.kafka

LOG = Topic("log", "any", "For tests", retention=3600)
FIRST, SECOND = Partition("log", 0), Partition("log", 1)


@pytest.fixture
async def bus(kafka):
    async with open_bus(kafka.url, new_namespace()) as opened:
        await opened.create([LOG], 8)
        yield opened


@pytest.fixture
def wire(monkeypatch):
    """Notes every request. `changes` has functions that each tamper with one of that kind."""
    send, wire = AIOKafkaClient.send, SimpleNamespace(requests=[], changes={})

    async def tapped(client, node, request, **options):
        wire.requests.append(request)
        changes = next((c for kind, c in wire.changes.items() if isinstance(request, kind)), None)
        answer = send(client, node, request, **options)
        return await (changes.pop(0)(request, answer) if changes else answer)

    monkeypatch.setattr(AIOKafkaClient, "send", tapped)
    wire.of = lambda kind: [each for each in wire.requests if isinstance(each, kind)]
    return wire


async def lose_answer(request, answer):
    await answer
    raise errors.KafkaConnectionError


async def lose_request(request, answer):
    answer.close()
    raise errors.KafkaConnectionError


@asynccontextmanager
async def admin_of(kafka):
    admin = AIOKafkaAdminClient(bootstrap_servers=kafka.url.partition("//")[2])
    await admin.start()
    yield admin
    await admin.close()


async def values(bus):
    return [record.value for record in await read_topic(bus, "log")]


async def in_session(wire):
    await eventually(lambda: any(each.session[0] for each in wire.of(FetchRequest)[-1:]))


async def test_a_batch_whose_acknowledgement_is_lost_is_stored_once(bus, wire):
    wire.changes[ProduceRequest] = [lose_answer, lose_answer]
    first = bus.send(FIRST, "key", b"1")
    await eventually(lambda: wire.of(ProduceRequest))
    await asyncio.gather(first, bus.send(FIRST, "key", b"2"))

    assert await values(bus) == [b"1", b"2"]
    assert len(wire.of(ProduceRequest)) == 4


async def test_a_batch_after_a_refused_retry_is_not_taken_for_a_repeat(bus, wire):
    async def refuse(request, answer):
        answered = await answer
        ((topic, _),) = answered.topics
        answered.topics = [(topic, [(0, errors.TopicAuthorizationFailedError.errno)])]
        return answered

    wire.changes[ProduceRequest] = [lose_answer, refuse]
    with pytest.raises(Unsendable):
        await bus.send(FIRST, "key", b"1")
    await bus.send(FIRST, "key", b"2")

    assert await values(bus) == [b"1", b"2"]


async def test_a_batch_for_a_deleted_topic_is_not_sent_when_the_topic_is_back(bus, kafka, wire):
    async def delete_topic(request, answer):
        answer.close()
        async with admin_of(kafka) as admin:
            await admin.delete_topics([f"{bus.namespace}.log"])
        raise errors.KafkaConnectionError

    await bus.send(FIRST, "key", b"before")
    wire.changes[ProduceRequest] = [delete_topic, *[lose_request] * 1000]
    with pytest.raises(Unsendable, match="does not exist"):
        await bus.send(FIRST, "key", b"given up")
    wire.changes.clear()
    await bus.create([LOG], 8)
    await bus.send(FIRST, "key", b"after")

    assert await values(bus) == [b"after"]


async def test_a_session_names_only_the_partitions_that_have_moved(bus, wire):
    async with Collector(bus, "group", ["log"]) as member:
        await in_session(wire)
        wire.requests.clear()
        await bus.send(SECOND, "key", b"1")
        await eventually(lambda: member.records and any(r.topics for r in wire.of(FetchRequest)))

    named = [each for r in wire.of(FetchRequest) for _, some in r.topics for each in some]
    assert [each[:2] for each in named] == [(1, 1)]


async def test_a_session_follows_pauses_and_seeks(bus, wire):
    await bus.send(FIRST, "key", b"old")
    async with Collector(bus, "group", ["log"]) as member:
        await in_session(wire)
        member.subscription.pause(FIRST)
        await bus.send(FIRST, "key", b"held")
        await bus.send(SECOND, "key", b"other")
        await eventually(lambda: b"other" in member.values)
        member.subscription.resume(FIRST)
        await eventually(lambda: b"held" in member.values)
        member.subscription.seek(FIRST, 0)
        await eventually(lambda: len(member.values) == 5)

    assert member.values == [b"old", b"other", b"held", b"old", b"held"]


async def name_another_session(request, answer):
    request.session = (request.session[0] ^ 1, *request.session[1:])
    return await answer


@pytest.mark.parametrize("fault", [name_another_session, lose_answer])
async def test_a_broken_session_loses_and_repeats_nothing(bus, wire, fault):
    async with Collector(bus, "group", ["log"]) as member:
        await in_session(wire)
        left = wire.changes[FetchRequest] = [fault]
        for number in range(5):
            await bus.send(FIRST, "key", b"%d" % number)
            await eventually(lambda count=number: len(member.records) > count)
        await in_session(wire)

    assert member.values == [b"0", b"1", b"2", b"3", b"4"]
    assert not left and member.revocations == 1


async def test_a_pause_stops_a_long_fetch_part_of_the_way(bus):
    sent = [b"%d" % number for number in range(5 * RECORDS_AT_ONCE)]
    for start in range(0, len(sent), 100):
        await asyncio.gather(*(bus.send(FIRST, "key", each) for each in sent[start : start + 100]))

    class Pausing(Collector):
        def deliver(self, records):
            super().deliver(records)
            self.subscription.pause(FIRST)

    async with Pausing(bus, "group", ["log"]) as member:
        for count in range(RECORDS_AT_ONCE, len(sent) + 1, RECORDS_AT_ONCE):
            await eventually(lambda count=count: len(member.records) >= count)
            assert member.values == sent[:count]
            member.subscription.resume(FIRST)


async def test_readers_pass_deleted_records_and_transaction_markers(bus, kafka):
    servers, source = kafka.url.partition("//")[2], TopicPartition(f"{bus.namespace}.log", 0)
    await bus.send(FIRST, "key", b"deleted")
    other = AIOKafkaProducer(bootstrap_servers=servers, transactional_id=source.topic)
    async with other, other.transaction():
        await other.send(source.topic, b"kept", partition=0)
    await eventually(lambda: _has_end(bus, 3))
    async with admin_of(kafka) as admin:
        await admin.delete_records({source: RecordsToDelete(1)})
    read = []

    async def reader(records):
        read.extend(record.value for record in records)

    follower = bus.follow({FIRST: 0}, reader)
    await follower.reach({FIRST: 3})
    await follower.close()
    async with Collector(bus, "group", ["log"]) as member:
        assert await eventually(lambda: member.values) == read == [b"kept"]


async def _has_end(bus, end):
    return (await bus.ends([FIRST]))[FIRST] == end


async def test_commits_at_one_moment_share_a_request(bus, wire):
    async with Collector(bus, "group", ["log"]) as member:
        await eventually(lambda: member.partitions)
        commit = member.subscription.commit
        assert await asyncio.gather(commit({FIRST: 1}), commit({SECOND: 2})) == [True, True]

    assert await bus.committed("group") == {FIRST: 1, SECOND: 2}
    assert len(wire.of(OffsetCommitRequest)) == 1


@pytest.mark.timeout(300)
async def test_records_keep_their_order_when_leaders_move(tmp_path):
    require_kafka()
    partitions, read = [Partition("log", number) for number in range(6)], []

    async def reader(records):
        read.extend(records)

    with LocalKafka(tmp_path, nodes=3) as kafka:
        async with open_bus(kafka.url, new_namespace()) as bus:
            await bus.create([LOG], len(partitions))
            follower = bus.follow(dict.fromkeys(partitions, 0), reader)
            for number in range(40):
                acks = [bus.send(each, "key", b"%d" % number) for each in partitions]
                if number == 20:
                    await asyncio.sleep(0.001)
                    kafka.kill(0)
                await asyncio.gather(*acks)
            await follower.reach(await bus.ends(partitions))
            await follower.close()
        for node in (1, 2):
            kafka.kill(node)

    for partition in partitions:
        numbers = [int(each.value) for each in read if each.partition == partition]
        assert list(dict.fromkeys(numbers)) == list(range(40))
