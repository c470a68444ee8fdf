"""Long conversations on Kafka alone, with each role in its own process where that matters."""

import asyncio
import json
import signal
from pathlib import Path

import pytest
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from tests.conversations.library import live_blobs, page_text, read
from tests.support.processes import new_namespace
from tests.support.records import read_topic
from tests.support.vendors import Fail, Say
from tests.support.waiting import eventually
from toolbus import Client
from toolbus.bus import Partition, open_bus
from toolbus.testing import ScriptedModel, call
from toolbus.wire.topics import BLOB_TOPICS, CORE_TOPICS

pytestmark = [pytest.mark.kafka, pytest.mark.timeout(400)]

MESSAGES, PAGE_CHARS, REQUEST_BYTES = 360, 28_000, 300_000
APP = """
from tests.conversations.library import read
from toolbus import Agent
agent = Agent("agent", model="anthropic:claude-sonnet-5-5", tools=[read], instructions="Go." * 999)
"""


def respond(seen):
    if len(json.dumps(seen.body)) > REQUEST_BYTES:
        return Fail(413)
    text = seen.user_texts[-1]
    if text.endswith("Now write the summary."):
        return Say("They read pages.")
    arguments = {"number": int(text), "chars": PAGE_CHARS}
    return Say(f"Read {text}.") if seen.turn else Say(calls=[("read", arguments)])


async def test_ten_megabytes_stay_whole_and_a_fork_outlives_them(runtime, kafka, anthropic):
    def respond_and_forget(seen):
        anthropic.requests.clear()
        return respond(seen)

    anthropic.respond = respond_and_forget
    pages = [page_text(n, PAGE_CHARS) for n in range(MESSAGES)]
    async with runtime(anthropic.model, read, bus=kafka.url) as client:
        for number in range(MESSAGES):
            result = await client.run("agent", str(number), conversation="c")
            assert result.output == f"Read {number}.", result
        entries = await client.history("c")
        assert [each.content for entry in entries for each in entry.results] == pages
        assert len(entries) == 4 * MESSAGES and sum(map(len, pages)) > 10_000_000
        snapshots = await read_topic(client._bus, "snapshots")
        assert max(len(record.value or b"") for record in snapshots) < 3 * PAGE_CHARS

        await client.fork("c", to="d")
        await client.delete("c")

        async def is_erased():
            return not any(key.startswith(result.id[:20]) for key in await live_blobs(client._bus))

        await eventually(is_erased, 120)
        assert (await client.run("agent", "999", conversation="d")).output == "Read 999."
        assert await client.history("d", limit=len(entries)) == entries


async def test_a_worker_with_a_cold_cache_sends_the_same_bytes(stack, anthropic, tmp_path):
    (app := tmp_path / "app.py").write_text(APP)
    stack.env |= anthropic.env | {"PYTHONPATH": str(Path(__file__).parents[2])}
    held = []

    async def hold_once(seen):
        if seen.user_texts[-1] == "14" and seen.turn:
            held.append(json.dumps(seen.body))
            if len(held) == 1:
                await asyncio.Event().wait()
        return respond(seen)

    anthropic.respond = hold_once
    roles = [stack.start("aggregator"), stack.start("model-worker")]
    stack.start("executor", app)
    assert (await stack.command("agents", "apply", app)).returncode == 0
    await stack.ready()
    async with Client(stack.bus, namespace=stack.namespace) as client:
        for number in range(14):
            await client.run("agent", str(number), conversation="c")
        handle = await client.submit("agent", "14", conversation="c")
        await eventually(lambda: held)
        for role in roles:
            await role.stop(signal.SIGKILL)
        stack.start("aggregator")
        stack.start("model-worker")

        assert (await handle.result()).output == "Read 14."
    assert held[0] == held[1] and "They read pages." in held[0]


async def test_erasure_leaves_nothing_in_the_compacted_log(runtime, kafka):
    def model(seen):
        return "Done." if seen.turn else [call("read", number=1, chars=c) for c in (30_000, 2**21)]

    namespace, names = new_namespace(), ("history", "blobs", "snapshots")
    async with open_bus(kafka.url, namespace) as bus:
        await bus.create([*CORE_TOPICS, *BLOB_TOPICS], 1)
    async with runtime(ScriptedModel(model), read, bus=kafka.url, namespace=namespace) as client:
        await client.run("agent", "Read.", conversation="kept")
        gone = (await client.run("agent", "Read.", conversation="gone")).id[:20]
        facts = await client._bus.describe()
        assert {facts[name].config["max.compaction.lag.ms"] for name in names} == {"86400000"}
        before = await live_blobs(client._bus)
        await client.delete("gone")
        await hurry_compaction(kafka, [f"{namespace}.{name}" for name in names])

        async def is_compacted():
            records = [r for name in names for r in await read_topic(client._bus, name)]
            # A segment is compacted only once it has been closed, which takes a later record.
            for name in names:
                await client._bus.send(Partition(name, 0), "later", None)
            return (
                not any(r.key.startswith(gone) and len(r.value or b"") > 1000 for r in records)
                and records
            )

        records = await eventually(is_compacted, 180)
        assert not any(r.key.startswith(f"{gone}-") and r.value for r in records)
        assert await live_blobs(client._bus) == {k: v for k, v in before.items() if gone not in k}
        assert len(await client.history("kept")) == 4


async def hurry_compaction(kafka, topics):
    """Only the waits change, from an hour and a day to a second."""
    settings = {"cleanup.policy": "compact", "message.timestamp.type": "LogAppendTime"}
    settings |= {"min.compaction.lag.ms": "0", "max.compaction.lag.ms": "1000"}
    admin = AIOKafkaAdminClient(bootstrap_servers=kafka.url.removeprefix("kafka://"))
    await admin.start()
    try:
        await admin.alter_configs(
            [ConfigResource(ConfigResourceType.TOPIC, t, settings) for t in topics]
        )
    finally:
        await admin.close()
