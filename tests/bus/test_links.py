"""A real broker behind a silent bootstrap server, or at the end of a slow link."""

import asyncio
import base64
import os
import socket
from contextlib import ExitStack, closing, suppress
from types import SimpleNamespace

import pytest
from aiokafka.conn import AIOKafkaConnection

from tests.support.processes import new_namespace
from tests.support.records import Collector, read_topic
from tests.support.runtime import report
from tests.support.waiting import eventually
from toolbus import tool
from toolbus.bus import Partition, open_bus
from toolbus.bus.kafka import admin, cluster, connections, fetcher, producer
from toolbus.namespace import create_namespace
from toolbus.roles.claims import WorkerClaim
from toolbus.roles.executor import executor
from toolbus.testing import ScriptedModel, call
from toolbus.wire.topics import Topic

pytestmark = pytest.mark.kafka

TABLE = Topic("table", "any", "For tests")
ONLY = Partition("table", 0)
BYTES_PER_SECOND = 250_000


async def test_no_client_waits_for_a_silent_bootstrap_server(kafka, monkeypatch):
    # Waiting one out would take longer than the test may.
    monkeypatch.setattr(cluster, "REQUEST_TIMEOUT_MS", 290_000)
    monkeypatch.setattr(connections, "CONNECT_SECONDS", 290)
    with ExitStack() as stack:
        silent = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(9)]
        hosts = "".join(f"127.0.0.1:{each.getsockname()[1]}," for each in silent)
        async with open_bus(kafka.url.replace("//", f"//{hosts}"), new_namespace()) as bus:
            await bus.create([TABLE], 1)
            await bus.send(ONLY, "key", b"0")
            async with Collector(bus, "group", ["table"]) as member:
                assert await eventually(lambda: member.values) == [b"0"]


@pytest.fixture
async def slow_link(kafka, monkeypatch):
    """Sends every connection to the broker through a proxy that slows each direction down."""
    link = SimpleNamespace(bytes_per_second=BYTES_PER_SECOND)
    broker, connect, copies = int(kafka.url.rpartition(":")[2]), AIOKafkaConnection.connect, set()

    async def copy(reader, writer):
        with suppress(ConnectionError), closing(writer):
            while data := await reader.read(link.bytes_per_second // 20):
                await asyncio.sleep(len(data) / link.bytes_per_second)
                writer.write(data)
                await writer.drain()

    async def forward(reader, writer):
        answers, requests = await asyncio.open_connection("127.0.0.1", broker)
        copies.update(map(asyncio.create_task, (copy(reader, requests), copy(answers, writer))))

    def through_proxy(connection):
        connection._port = proxy.sockets[0].getsockname()[1]
        return connect(connection)

    async with await asyncio.start_server(forward, "127.0.0.1", 0) as proxy:
        monkeypatch.setattr(AIOKafkaConnection, "connect", through_proxy)
        yield link
        for task in copies:
            task.cancel()


async def test_a_record_that_outlasts_every_timeout_is_sent_and_read(kafka, slow_link, monkeypatch):
    monkeypatch.setattr(cluster, "REQUEST_TIMEOUT_MS", 3000)
    monkeypatch.setattr(admin, "ATTEMPT_SECONDS", 3.0)
    monkeypatch.setattr(producer, "REBUILD_SECONDS", 3.0)
    monkeypatch.setattr(fetcher, "STUCK_SECONDS", 3.0)
    large = os.urandom(5 * BYTES_PER_SECOND)

    async def scanned():
        return [record async for record in bus.scan(ONLY, "", 0, float("inf"))]

    async with open_bus(kafka.url, new_namespace()) as bus:
        await bus.create([TABLE], 1)
        await bus.send(ONLY, "key", large)
        for records in await asyncio.gather(read_topic(bus, "table"), scanned()):
            assert records[0].value == large


async def test_a_write_keeps_its_lease_while_its_result_is_on_the_way(
    kafka, slow_link, runtime, monkeypatch, quick_leases
):
    monkeypatch.setattr("toolbus.fold.timers.FIRST_LEASE_WAIT", 1.0)
    monkeypatch.setattr("toolbus.fold.timers.SECOND_LEASE_WAIT", 2.0)
    receipt = base64.b64encode(os.urandom(750_000)).decode()

    @tool(effect="write")
    def pay() -> str:
        """Pays."""
        return receipt

    def speed_up(ack):
        slow_link.bytes_per_second *= 1000

    def post(claim, record):
        ack = send(claim, record)
        if record.kind == "result":
            ack.add_done_callback(speed_up)
        return ack

    send = WorkerClaim.post
    monkeypatch.setattr(WorkerClaim, "post", post)
    model = ScriptedModel(call("pay"), lambda seen: report(seen)[:2])
    # The executor has connections of its own, or the aggregator's timers would wait behind it.
    async with (
        open_bus(kafka.url, name := new_namespace()) as bus,
        executor(await create_namespace(bus, 1), [pay], service="till", drain_seconds=1),
        runtime(model, bus=kafka.url, namespace=name) as client,
    ):
        assert (await client.run("agent", "Pay.")).output == "ok"
