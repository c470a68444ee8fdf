"""The rules for blobs, where one topic is slower than another or an owner dies."""

import asyncio

from tests.simulation.shop import request, step
from tests.simulation.world import simulated
from toolbus.bus import Partition
from toolbus.roles.aggregator.snapshots import as_patch
from toolbus.wire.base import DAY, HOUR
from toolbus.wire.ids import blob_folder, blob_reference, key_of_conversation

PADDING = "x" * 5000


def long_request(token, **more):
    return request([step("look", token)], padding=PADDING, **more)


def live(world, topic):
    latest = {record.key: record.value for record in world.broker.records(topic)}
    return {key: value for key, value in latest.items() if value}


@simulated
async def test_no_request_or_snapshot_names_a_blob_before_it_is_stored(world):
    client = await world.open(partitions=1)
    world.broker.take_down("history")
    handle = await client.submit("agent", long_request("a"))
    await asyncio.sleep(5)

    for topic in ("model-requests", "snapshots"):
        assert not any(b'"segment"' in value for value in live(world, topic).values())
    world.broker.bring_up("history")
    assert (await handle.result()).status == "completed"


@simulated
async def test_a_refused_blob_pauses_its_partition_and_loses_nothing(world):
    client = await world.open(partitions=1)
    world.broker.largest_record["history"] = 100
    handle = await client.submit("agent", long_request("a"), conversation="c")
    await asyncio.sleep(10)
    assert "only smaller records" in world.one("aggregator").problem()

    del world.broker.largest_record["history"]
    world.replace("aggregator")

    assert (await handle.result()).status == "completed"
    assert len(await client.history("c")) == 4


@simulated
async def test_a_worker_that_served_the_turn_before_reads_no_blob(world):
    client = await world.open(partitions=1)
    scans, bus = [], world.one("model-worker").bus
    scan, bus.scan = bus.scan, lambda *arguments: scans.append(arguments) or scan(*arguments)

    for token in "abc":
        await client.run("agent", long_request(token), conversation="c")

    assert (scans, len(world.evidence.prompts[-1].transcript)) == ([], 11)


@simulated
async def test_a_long_wait_stores_a_large_snapshot_once_and_survives_a_kill(world):
    client = await world.open(partitions=1)
    handle = await client.submit(
        "agent", request(think=30, padding=PADDING * 200), conversation="c"
    )
    await asyncio.sleep(20)
    written = [record.value for record in world.broker.records("snapshots") if record.value]
    assert sum(len(value) > 10_000 for value in written) == 1
    assert sum(bool(as_patch(value)) for value in written) > 5

    world.replace("aggregator")

    assert (await handle.result()).status == "completed"
    assert len(world.evidence.prompts) == 1
    await client.delete("c")
    await asyncio.sleep(60)
    assert not any(len(value) > 1000 for value in live(world, "snapshots").values())


@simulated
async def test_a_sweep_erases_what_nobody_reported_and_spares_the_rest(world):
    client = await world.open(partitions=1, conversation_idle=9 * DAY)
    await client.run("agent", long_request("a"), conversation="kept")
    now = world.broker.records("inbox")[-1].at
    kept = live(world, "history")
    orphan, unborn = (blob_folder(key_of_conversation("x"), at) for at in (now, now + DAY))
    for folder in (orphan, unborn):
        key = f"{folder}/{blob_reference(b'data', now)}/1-of-1"
        world.broker.append(Partition("blobs", 0), key, b"data")

    await asyncio.sleep(HOUR)
    await client.run("agent", request())
    await asyncio.sleep(6 * HOUR)

    assert [key.partition("/")[0] for key in live(world, "blobs")] == [unborn]
    assert live(world, "history") == kept != {}


@simulated
async def test_without_the_topics_a_history_stays_in_its_snapshot(world):
    client = await world.open(partitions=1, stores_blobs=False)
    for token in "ab":
        await client.run("agent", long_request(token), conversation="c")
    await client.fork("c", to="d")

    assert (await client.run("agent", request(), conversation="d")).status == "completed"
    assert len(await client.history("d")) == 10
    assert any("toolbus topics plan" in line for line in world.logged)


@simulated
async def test_a_sweep_spares_a_deleted_conversation_until_its_run_has_been_reported(world):
    client = await world.open(partitions=1)
    await client.run("agent", long_request("other"), conversation="other")
    turns = [step("look", "x" * 20_000)], [step("wire", "waits")]
    handle = await client.submit("agent", request(*turns), conversation="c")
    await asyncio.sleep(200)
    # The first deletion starts a sweep, which is still reading when the second is folded.
    world.broker.take_down("history")
    await client.delete("other")
    await asyncio.sleep(5)
    bus, slow = world.one("aggregator").bus, asyncio.Event()

    async def slow_scan(*arguments, scan=bus.scan):
        await slow.wait()
        async for record in scan(*arguments):
            yield record

    bus.scan = slow_scan
    await client.delete("c")
    await asyncio.sleep(2)
    world.broker.bring_up("history")
    await asyncio.sleep(5)
    slow.set()

    assert [call.tool for call in (await handle.result()).calls] == ["look", "wire"]
