import asyncio
import os

import pytest
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient, NewTopic

from tests.support.kafka import require_kafka
from toolbus.dev.broker import LocalKafka
from toolbus.errors import ToolbusError

pytestmark = pytest.mark.kafka


def servers(cluster: LocalKafka) -> str:
    return cluster.url.removeprefix("kafka://")


async def write(cluster: LocalKafka, topic: str, value: bytes) -> None:
    admin = AIOKafkaAdminClient(bootstrap_servers=servers(cluster))
    await admin.start()
    try:
        await admin.create_topics([NewTopic(topic, 1, 1)])
    finally:
        await admin.close()
    async with AIOKafkaProducer(bootstrap_servers=servers(cluster), acks="all") as producer:
        await producer.send_and_wait(topic, value)


async def read(cluster: LocalKafka, topic: str) -> bytes:
    async with AIOKafkaConsumer(
        topic, bootstrap_servers=servers(cluster), group_id=topic, auto_offset_reset="earliest"
    ) as consumer:
        return (await consumer.getone()).value


async def test_a_group_reads_what_was_written(kafka):
    await write(kafka, "broker-test", b"hello")

    assert await read(kafka, "broker-test") == b"hello"


async def test_data_survives_a_kill_in_an_awkward_directory(tmp_path, monkeypatch):
    require_kafka()
    monkeypatch.setenv("LC_ALL", "C")

    with LocalKafka(tmp_path / "a b\\n, é日") as cluster:
        await write(cluster, "orders", b"tea")
        cluster.kill(0)
        with pytest.raises(ToolbusError, match=r"signal 9.*kafka\.log"):
            cluster.wait()

        await asyncio.to_thread(cluster.start)

        assert await read(cluster, "orders") == b"tea"
        [pid] = cluster.pids

    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)
