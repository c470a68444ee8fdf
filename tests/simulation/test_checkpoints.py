"""The rules about checkpoints, each in a story of its own."""

import asyncio
from contextlib import aclosing

import pytest

from tests.simulation.shop import request, step
from tests.simulation.world import simulated
from tests.support.waiting import next_event
from toolbus import NotFound
from toolbus.bus import Partition
from toolbus.roles.aggregator.snapshots import SnapshotIndex
from toolbus.wire.base import DAY, HOUR, encode
from toolbus.wire.events import read_events
from toolbus.wire.inbox import Cancel
from toolbus.wire.topics import SNAPSHOTS

INBOX, STORED = Partition("inbox", 0), Partition("snapshots", 0)


def stored(world):
    """What compaction would leave."""
    index = SnapshotIndex()
    for record in world.broker.logs[STORED]:
        index.add(record.key, record.value, record.at)
    return index


def history_length(world):
    return len(world.evidence.prompts[-1].transcript)


async def say(client):
    return await client.run("agent", request(), conversation="one")


@simulated
async def test_no_snapshot_is_written_until_its_commands_are_acknowledged(world):
    client = await world.open(partitions=1)
    world.broker.take_down("model-requests")
    handle = await client.submit("agent", request())
    await asyncio.sleep(5)
    assert stored(world).latest() == {}

    world.replace("aggregator")
    world.broker.lose_unacknowledged("model-requests")
    world.broker.bring_up("model-requests")

    assert (await handle.result()).status == "completed"


@simulated
async def test_snapshots_come_first_then_the_offset_then_tombstones_for_lower_keys(world):
    client = await world.open(partitions=1)
    acknowledged_before = {}
    bus = world.one("aggregator").bus
    send = bus.send

    def watched(partition, key, value):
        if partition == STORED:
            acknowledged_before[key, value is not None] = len(world.broker.logs[STORED])
        return send(partition, key, value)

    bus.send = watched
    for _ in range(2):
        key = (await say(client)).id[:20]
        await asyncio.sleep(3)

    assert acknowledged_before == {
        (f"{key}@3", True): 0,
        ("checkpoint@4", True): 1,
        (f"{key}@6", True): 2,
        ("checkpoint@7", True): 3,
        (f"{key}@3", False): 4,
        ("checkpoint@4", False): 4,
    }


@simulated
async def test_what_a_former_owner_writes_late_overwrites_nothing(world):
    client = await world.open(partitions=1)
    for _ in range(2):
        await say(client)
        await asyncio.sleep(3)
    for old in world.broker.logs[STORED][:2]:
        world.broker.append(STORED, old.key, old.value)
    world.broker.starts[INBOX] = len(world.broker.logs[INBOX])

    # The first restore tidies up, and the second must still find everything.
    for _ in range(2):
        world.replace("aggregator")
        await asyncio.sleep(15)
        await say(client)
    await asyncio.sleep(3)

    assert history_length(world) == 7
    assert stored(world).superseded() == []


def test_compaction_lags_far_behind_the_longest_restore():
    assert int(SNAPSHOTS.config["min.compaction.lag.ms"]) >= HOUR * 1000


@simulated
async def test_a_restore_takes_its_offset_from_the_snapshots_it_read_and_not_from_the_group(world):
    client = await world.open(partitions=1)
    await say(client)
    world.one("aggregator").kill()
    world.broker.commits["aggregator"][INBOX] = (len(world.broker.logs[INBOX]),) * 2

    world.start("aggregator")
    await say(client)

    assert history_length(world) == 3


@simulated
async def test_a_snapshot_ahead_of_the_checkpoint_is_not_folded_into_again(world):
    client = await world.open(partitions=1)
    first = world.one("aggregator")
    world.broker.on_append = lambda record: record.partition == STORED and first.kill()
    await say(client)
    await world.until(lambda: first.ending)
    assert len(stored(world).latest()) == 1, "a snapshot, and no checkpoint"
    sent = len(world.broker.records("signals")), len(world.broker.records("events"))

    world.start("aggregator")
    await asyncio.sleep(20)

    assert (len(world.broker.records("signals")), len(world.broker.records("events"))) == sent


@simulated
async def test_the_tail_is_sent_again_and_readers_drop_the_repeats(world):
    client = await world.open(partitions=1)
    handle = await client.submit("agent", request([step("look", "a", 20)]))
    await next_event(handle, "call_requested")

    world.replace("aggregator")
    followed = [event.seq async for event in handle.events()]
    fed = []
    async with aclosing(client.events(group="audit")) as feed:
        while len(fed) < len(followed):
            fed.append((await anext(feed)).seq)

    on_the_bus = [e.seq for r in world.broker.records("events") for e in read_events(r.value)]
    assert on_the_bus.count(1) == 2
    assert followed == fed == sorted(set(on_the_bus))


@simulated
async def test_a_restore_arms_every_timer(world):
    client = await world.open(partitions=1, approval_wait=100)
    handle = await client.submit("agent", request([step("wire", "a")]))
    await asyncio.sleep(10)

    world.replace("aggregator")

    assert (await handle.result()).calls[0].status == "denied"


@simulated
async def test_state_kept_through_a_rebalance_resumes_from_its_own_offset(world):
    client = await world.open(partitions=1)
    await say(client)
    await asyncio.sleep(3)
    (subscription,) = world.one("aggregator").bus.subscriptions
    subscription.pause(INBOX)
    unread = await client.submit("agent", request(), conversation="one")

    # Another owner has had the partition in between, and committed further.
    await subscription.revoke()
    world.broker.commits["aggregator"][INBOX] = (len(world.broker.logs[INBOX]),) * 2
    subscription.assign([INBOX])

    assert (await unread.result()).status == "completed"
    assert history_length(world) == 3


@simulated
async def test_an_expired_conversation_is_not_revived_by_an_old_snapshot(world):
    client = await world.open(partitions=1, conversation_idle=100)
    await say(client)
    await asyncio.sleep(7 * HOUR)
    old = world.broker.logs[STORED][0]
    world.broker.append(STORED, old.key, old.value)
    await asyncio.sleep(1)

    assert stored(world).latest()[old.key[:20]].value != old.value
    await asyncio.sleep(2 * DAY)
    assert list(stored(world).latest()) == ["checkpoint"]
    world.replace("aggregator")
    await say(client)
    assert history_length(world) == 1


@simulated
async def test_a_partition_whose_records_are_gone_waits_for_an_operator(world):
    client = await world.open(partitions=1)
    world.one("aggregator").kill()
    await client.submit("agent", request())
    world.broker.starts[INBOX] = 1
    kept = await client.submit("agent", request())

    paused = world.start("aggregator")
    await asyncio.sleep(30)
    assert "retention has removed records 0 to 0" in paused.problem()
    assert paused.problem() in world.logged
    assert world.broker.records("events") == []

    world.replace("aggregator", accept_loss=True)
    assert (await kept.result()).status == "completed"


@pytest.mark.parametrize(
    ("partition", "value", "problem"),
    [
        (INBOX, b'{"v": 3, "kind": "cancel"}', "Upgrade toolbus"),
        (STORED, b'{"v": 3, "kind": "snapshot"}', "Upgrade toolbus"),
        (STORED, b"rubbish", "--accept-loss"),
    ],
)
@simulated
async def test_what_a_restore_or_the_fold_cannot_read_yet_pauses_the_partition(
    world, partition, value, problem
):
    client = await world.open(partitions=1)
    world.broker.append(partition, "key@0", value)
    aggregator = world.replace("aggregator")
    await client.submit("agent", request())

    await asyncio.sleep(30)

    assert problem in aggregator.problem()
    assert world.broker.records("dead-letters") == world.broker.records("events") == []


@simulated
async def test_unreadable_and_misplaced_records_are_set_aside(world):
    client = await world.open()
    result = await say(client)
    home = world.deployment.partition(SNAPSHOTS, result.id).number
    world.broker.append(Partition("inbox", home), "key", b"rubbish")
    world.broker.append(Partition("inbox", 1 - home), "key", encode(Cancel(id=result.id)))

    assert (await say(client)).status == "completed"
    assert len(world.broker.records("dead-letters")) == 2


@simulated
async def test_a_command_that_can_never_be_sent_fails_its_run_and_no_other(world):
    client = await world.open(partitions=1)
    await say(client)
    requests = world.broker.logs.pop(Partition("model-requests", 0))
    assert (await say(client)).reason == "undeliverable"

    world.broker.logs[Partition("model-requests", 0)] = requests
    assert (await say(client)).status == "completed"


@simulated
async def test_a_run_is_found_before_any_aggregator_has_seen_it(world):
    client = await world.open()
    world.one("aggregator").kill()
    handle = await client.submit("agent", request(), conversation="one")

    found = await client.get(handle.id)

    assert (found.status, found.conversation) == ("running", "one")


@pytest.mark.parametrize("events_gone", [1, 2, 3])
@simulated
async def test_a_repeated_submit_gives_what_retention_has_left_of_the_run(
    world, events_gone, monkeypatch
):
    monkeypatch.setattr("toolbus.roles.aggregator.outbox.until_tick", lambda: 0)
    client = await world.open(partitions=1)
    await client.run("agent", request(), id="key")
    world.broker.starts[Partition("events", 0)] = events_gone

    again = await client.submit("agent", request(), id="key")

    if events_gone == 3:
        with pytest.raises(NotFound, match="passed their retention"):
            await again.result()
    else:
        assert [event.seq async for event in again.events()] == [1, 2, 3, 4][events_gone:]
