"""The rules that model workers and executors keep, each in a story of its own."""

import asyncio
from contextlib import closing
from types import SimpleNamespace

import pytest

from tests.simulation.shop import TOOLS, delegate, make_tool, overloaded, request, step
from tests.simulation.world import ROLES, simulated
from tests.support.waiting import next_event
from toolbus import tool
from toolbus.bus import Partition
from toolbus.fold.timers import MAX_LAPSES
from toolbus.providers import ProviderError
from toolbus.roles import work_loop
from toolbus.roles.deltas import TextStream
from toolbus.roles.ticks import until_tick
from toolbus.wire.base import DAY, KIB
from toolbus.wire.events import read_events
from toolbus.wire.inbox import read_inbox

LOOK = Partition("tool.look", 0)


def inbox(world, kind):
    records = [read_inbox(record.value) for record in world.broker.records("inbox")]
    return [record for record in records if record.kind == kind]


def committed(world, partition=LOOK):
    return world.broker.commits["executor.shop"].get(partition, [0])[-1]


def started(world):
    return [token for token, _ in world.evidence.starts]


def statuses(result):
    return [call.status for call in result.calls]


@simulated
async def test_model_calls_writes_and_gated_calls_are_claimed_and_reads_just_run(world):
    client = await world.open()
    gated = make_tool("peek", effect="read", approval=True)
    executor = world.replace("executor", tools=[*TOOLS, gated])
    await world.until(lambda: not executor.problem())
    calls = [step("look", "a"), step("charge", "b"), step("upsert", "c"), step("peek", "d")]

    await client.submit("agent", request(calls))
    await asyncio.sleep(5)

    (turn,) = [each.id for each in inbox(world, "turn")]
    claimed = {claim.id for claim in inbox(world, "claim")}
    assert claimed == {turn, *(f"{turn}-1-{position}" for position in (1, 2, 3))}
    assert sorted(started(world)) == ["a", "b", "c"]


@simulated
async def test_a_call_is_claimed_when_only_the_catalog_thinks_it_a_write(world):
    client = await world.open()
    world.one("executor").kill()
    handle = await client.submit("agent", request([step("charge", "a")]))
    await next_event(handle, "call_requested")

    world.start("executor", tools=[make_tool("charge", effect="read")])

    assert statuses(await handle.result()) == ["ok"]


@simulated
async def test_a_worker_hears_a_grant_that_comes_before_its_first_fetch(world):
    """Were the position fixed late, the first grant would be missed and the claim repeated."""
    client = await world.open()

    await client.run("agent", request([step("charge", "a")]))

    assert len(inbox(world, "claim")) == 3


@simulated
async def test_a_write_delivered_three_times_runs_once(world):
    client = await world.open()
    repeats = []

    def repeat(record):
        if record.partition.topic == "tool.charge" and len(repeats) < 2:
            repeats.append(record)
            world.broker.append(record.partition, record.key, record.value)

    world.broker.on_append = repeat
    await client.run("agent", request([step("charge", "a", 1)]))

    assert (len({claim.nonce for claim in inbox(world, "claim")}), started(world)) == (5, ["a"])


@simulated
async def test_a_write_delivered_to_two_replicas_runs_once(world):
    client = await world.open("aggregator", "model-worker", "executor", "executor")

    def copy(record):
        if record.partition.topic == "tool.charge":
            world.broker.on_append = lambda _: None
            other = Partition("tool.charge", 1 - record.partition.number)
            world.broker.append(other, record.key, record.value)

    world.broker.on_append = copy
    result = await client.run("agent", request([step("charge", "a", 1)]))

    claimants = {claim.worker for claim in inbox(world, "claim") if claim.id == result.calls[0].id}
    assert (len(claimants), started(world)) == (2, ["a"])


@simulated
async def test_a_worker_that_gives_up_on_a_claim_frees_the_call_and_ignores_the_late_grant(world):
    client = await world.open()
    handle = await client.submit("agent", request([step("charge", "a")], think=1))
    await next_event(handle, "turn_started")
    await asyncio.sleep(0.5)

    world.broker.take_down("signals")
    await world.until(lambda: inbox(world, "release"))
    world.broker.bring_up("signals")

    assert (statuses(await handle.result()), started(world)) == (["ok"], ["a"])


@pytest.mark.parametrize("topics", [["inbox"], ["inbox", "signals", "events", "snapshots"]])
@simulated
async def test_an_outage_lapses_no_live_worker(world, topics):
    client = await world.open()
    calls = [step("charge", str(number), 60) for number in range(3)]
    handle = await client.submit("agent", request(calls))
    await world.until(lambda: len(started(world)) == 3)

    for _ in range(3):
        for topic in topics:
            world.broker.take_down(topic)
        await asyncio.sleep(12)
        for topic in topics:
            world.broker.bring_up(topic)
        await asyncio.sleep(6)

    assert statuses(await handle.result()) == ["ok"] * 3


@simulated
async def test_an_offset_is_committed_once_the_inbox_knows_so_lag_means_queued_work(world):
    client = await world.open(partitions=1)
    calls = [step("look", str(number), 30) for number in range(5)]
    handle = await client.submit("agent", request(calls))
    await world.until(lambda: started(world))

    world.broker.take_down("inbox")
    await asyncio.sleep(5)
    assert committed(world) == 0
    world.broker.bring_up("inbox")
    await asyncio.sleep(5)

    assert (committed(world), len(started(world))) == (3, 3)
    assert statuses(await handle.result()) == ["ok"] * 5


@simulated
async def test_a_quick_call_does_not_commit_a_slower_one_before_it(world):
    client = await world.open("aggregator", "model-worker", partitions=1)
    # Records that are held back for an autoscaler would come again, and hide a commit too many.
    executor = world.start("executor", lag_threshold=0)
    await world.until(lambda: not executor.problem())
    handle = await client.submit(
        "agent", request([step("look", "slow", 1.2), step("look", "quick")])
    )
    await next_event(handle, "call_finished")
    await asyncio.sleep(0.8)

    world.replace("executor")

    assert statuses(await handle.result()) == ["ok", "ok"]


@simulated
async def test_a_full_lane_pauses_its_topic_and_no_other(world, monkeypatch):
    monkeypatch.setattr(work_loop, "MAX_WAITING_RECORDS", 4)
    client = await world.open(partitions=1)
    (subscription,) = world.one("executor").bus.subscriptions
    crowd = await client.submit("agent", request([step("look", str(n), 10) for n in range(12)]))
    await asyncio.sleep(1)

    assert subscription.paused == {LOOK}
    assert statuses(await client.run("agent", request([step("charge", "a")]))) == ["ok"]
    assert len(started(world)) == 4
    assert statuses(await crowd.result()) == ["ok"] * 12
    assert subscription.paused == set()


@simulated
async def test_work_goes_on_through_a_rebalance_and_is_not_repeated(world):
    client = await world.open()
    calls = [step("look", "a", 20), step("charge", "b", 20)]
    handle = await client.submit("agent", request(calls, think=3))
    world.start("model-worker")
    await world.until(lambda: started(world))

    world.start("executor")

    assert statuses(await handle.result()) == ["ok", "ok"]
    assert (sorted(started(world)), len(world.evidence.prompts)) == (["a", "b"], 2)


@simulated
async def test_sigterm_leaves_the_group_at_once_and_finishes_running_work(world):
    client = await world.open()
    long = await client.submit("agent", request([step("charge", "long", 40)]))
    await world.until(lambda: started(world))

    leaving = world.one("executor")
    leaving.terminate()
    world.start("executor")

    assert statuses(await client.run("agent", request([step("charge", "next")]))) == ["ok"]
    assert not leaving.task.done()
    await asyncio.sleep(3)
    assert (
        list(world.broker.groups["executor.shop"].members)
        == world.one("executor").bus.subscriptions
    )
    assert statuses(await long.result()) == ["ok"]
    await world.until(leaving.task.done, seconds=1)


@simulated
async def test_work_that_outlasts_the_drain_is_answered_without_waiting_for_a_lapse(world):
    client = await world.open()
    world.replace("executor", drain_seconds=1)
    handle = await client.submit("agent", request([step("charge", "a", 30), step("look", "b", 30)]))
    await world.until(lambda: len(started(world)) == 2)

    world.one("executor").terminate()
    world.start("executor")

    assert statuses(await handle.result()) == ["unknown", "ok"]
    assert [each.outcome for each in inbox(world, "result")] == ["interrupted"] * 2 + ["ok"]


@simulated
async def test_a_long_wait_in_the_queue_is_neither_retried_nor_timed_out(world):
    client = await world.open(partitions=1)
    calls = [step("look", str(number), 100) for number in range(9)]

    result = await client.run("agent", request(calls))

    assert (statuses(result), len(world.broker.records("tool.look"))) == (["ok"] * 9, 9)


@simulated
async def test_a_turn_is_in_the_inbox_before_its_calls_are_published(world):
    client = await world.open()
    handle = await client.submit("agent", request([step("charge", "a")], think=1))
    await world.until(lambda: world.evidence.prompts)

    world.broker.take_down("inbox")
    await asyncio.sleep(3)
    assert world.broker.records("tool.charge") == []
    world.broker.bring_up("inbox")

    assert statuses(await handle.result()) == ["ok"]


@simulated
async def test_a_record_of_a_newer_format_pauses_its_partition_and_rubbish_does_not(world):
    client = await world.open(partitions=1)
    world.broker.append(LOOK, "key", b"rubbish")
    assert statuses(await client.run("agent", request([step("look", "a")]))) == ["ok"]

    world.broker.append(LOOK, "key", b'{"v": 3}')
    await client.submit("agent", request([step("look", "b")]))
    await asyncio.sleep(30)

    assert "Upgrade toolbus" in world.one("executor").problem()
    assert [record.key for record in world.broker.records("dead-letters")] == ["tool.look:0:0"]
    assert (committed(world), started(world)) == (2, ["a"])


@simulated
async def test_a_call_whose_topic_is_gone_gets_an_error(world):
    client = await world.open(partitions=1)
    del world.broker.logs[LOOK]
    del world.one("executor").bus.subscriptions[0].positions[LOOK]

    result = await client.run("agent", request([step("look", "a")]))

    assert "could not be sent" in result.calls[0].error


@simulated
async def test_a_429_pauses_the_whole_worker_for_as_long_as_it_asks(world):
    client = await world.open()
    calls_at, began = [], world.loop.now

    def limited():
        calls_at.append(world.loop.now - began)
        first = len(calls_at) == 1
        return (
            ProviderError("rate_limited", "Slow down.", retry=True, retry_after=20)
            if first
            else None
        )

    world.evidence.provider_fails = limited
    handles = [await client.submit("agent", request())]
    await next_event(handles[0], "turn_retrying")
    handles += [await client.submit("agent", request()) for _ in range(10)]

    assert {(await handle.result()).status for handle in handles} == {"completed"}
    assert (len(calls_at), min(calls_at[1:]) > 20) == (12, True)


@simulated
async def test_a_model_worker_holds_to_its_concurrency(world):
    client = await world.open()
    world.replace("model-worker", concurrency=2)
    handles = [await client.submit("agent", request(think=30)) for _ in range(5)]

    await asyncio.sleep(25)

    assert len(world.evidence.prompts) == 2
    assert {(await handle.result()).turns for handle in handles} == {1}


@pytest.mark.parametrize("outage", ["provider", "executor"])
@simulated
async def test_a_backlog_clears_after_ninety_seconds_at_80_percent_load(world, outage):
    """The tool takes 3 calls at once, of 4 s each, and 0.6 come every second."""
    client = await world.open()
    began, handles, failures = world.loop.now, [], []

    def provider():
        if 10 < world.loop.now - began < 100:
            failures.append(1)
            return overloaded()
        return None

    if outage == "provider":
        world.evidence.provider_fails = provider
    else:
        world.process.later(10, world.one("executor").kill)
        world.process.later(100, world.start, "executor")
    while world.loop.now - began < 560:
        handles.append(await client.submit("agent", request([step("look", str(len(handles)), 4)])))
        await asyncio.sleep(began + len(handles) / 0.6 - world.loop.now)

    assert len(handles) - len(set(started(world))) <= 2, "the backlog is gone while load goes on"
    assert {statuses(await handle.result())[0] for handle in handles} == {"ok"}
    assert len(started(world)) <= len(handles) + 5
    assert len(failures) <= 100, "about one probe a second"


def tool_that_kills(world, effect, when):
    """Returns the executor's tools, and a list with an item for each executor that was killed."""
    kills = []

    def die(*_):
        if world.alive("executor"):
            kills.append(world.loop.now)
            world.one("executor").kill()
            world.process.later(12, lambda: world.start("executor", tools=tools))

    async def run(token: str, seconds: float, then: str) -> str:
        await asyncio.sleep(seconds)
        die()
        await asyncio.Event().wait()

    async def check(arguments):
        die()

    options = {"check": check} if when == "checked" else {}
    tools = [*TOOLS, tool(run, name="poison", effect=effect, queue_timeout=900, **options)]
    return tools, kills


@pytest.mark.parametrize(
    ("effect", "when", "seconds"),
    [("read", "run", 0.3), ("read", "run", 4), ("read", "checked", 0), ("write", "checked", 0)],
)
@simulated
async def test_a_call_that_kills_its_executor_is_given_up_and_its_neighbours_are_not(
    world, effect, when, seconds
):
    client = await world.open(partitions=1)
    tools, kills = tool_that_kills(world, effect, when)
    executor = world.replace("executor", tools=tools)
    await world.until(lambda: not executor.problem())
    calls = [step("poison", "p", seconds), step("look", "a", seconds + 0.5)]

    result = await client.run("agent", request(calls))
    await asyncio.sleep(60)

    assert [(call.status, call.reason) for call in result.calls] == [
        ("error", "executor_lost"),
        ("ok", None),
    ]
    assert len(kills) == MAX_LAPSES


@simulated
async def test_a_call_of_a_cancelled_run_kills_no_further_executor(world):
    client = await world.open(partitions=1)
    tools, kills = tool_that_kills(world, "read", "run")
    executor = world.replace("executor", tools=tools)
    await world.until(lambda: not executor.problem())
    handle = await client.submit("agent", request([step("poison", "p")]))
    await world.until(lambda: kills)

    await handle.cancel()
    await asyncio.sleep(120)

    assert len(kills) == 1


@pytest.mark.parametrize("error", [-2 * DAY, 2 * DAY])
@pytest.mark.parametrize("role", ROLES)
@simulated
async def test_a_wrong_clock_neither_hurries_nor_delays_anything(world, role, error):
    world.clock_error = lambda each: error if each == role else 0
    client = await world.open(approval_wait=100, conversation_idle=DAY)
    calls = [step("look", "a"), step("charge", "b"), step("wire", "c")]

    result = await client.run("agent", request(calls, think=1), conversation="one")
    world.replace("aggregator")
    await asyncio.sleep(60)
    await client.run("agent", request(), conversation="one")

    assert statuses(result) == ["ok", "ok", "denied"]
    assert 100 < result.finished_at - result.submitted_at < 105
    assert len(world.evidence.prompts[-1].transcript) == 5


@simulated
async def test_an_executor_skips_a_backlog_that_has_expired(world):
    client = await world.open()
    world.one("executor").kill()
    result = await client.run("agent", request([step("look", str(n)) for n in range(20)]))

    world.start("executor")
    await asyncio.sleep(30)

    assert (set(statuses(result)), started(world)) == ({"timeout"}, [])


@simulated
async def test_no_read_runs_for_a_turn_that_is_too_large(world, monkeypatch):
    monkeypatch.setattr("toolbus.fold.size.MAX_CONVERSATION_BYTES", 1000 * KIB)
    client = await world.open(stores_blobs=False)

    fits = await client.run("agent", request([step("look", "x" * 100 * KIB)]))
    too_large = await client.run("agent", request([step("look", "x" * 500 * KIB)]))
    await asyncio.sleep(20)

    assert (statuses(fits), fits.finished_at - fits.submitted_at < 2) == (["ok"], True)
    assert (too_large.reason, len(started(world))) == ("conversation_too_large", 1)


@simulated
async def test_no_read_runs_for_the_turn_of_a_worker_that_had_been_given_up(world):
    client = await world.open()
    handle = await client.submit("agent", request([step("look", "a")], think=1))
    await world.until(lambda: world.evidence.prompts)
    frozen = world.one("model-worker")
    frozen.freeze()
    world.start("model-worker")
    await handle.result()

    # It hears nothing of its fate before it has sent its turn.
    world.broker.take_down("signals")
    frozen.thaw()
    await asyncio.sleep(10)

    assert (len(inbox(world, "turn")), started(world)) == (3, ["a"])


@simulated
async def test_a_run_that_is_stopped_reports_what_its_sub_agents_were_billed(world):
    client = await world.open(tokens=3)
    task = delegate([step("look", "a", 60)], think=0.2)

    result = await client.run("agent", request([task] * 20))

    billed = len(inbox(world, "turn"))
    assert (result.reason, result.usage.input_tokens, billed > 10) == ("token_limit", billed, True)
    assert result.finished_at - result.submitted_at < 2


@simulated
async def test_calls_that_wait_cause_no_record_at_all(world, monkeypatch):
    monkeypatch.setattr("tests.simulation.shop.WAIT_SECONDS", DAY)
    client = await world.open()
    calls = [[step("build", f"b{n}"), step("wire", f"w{n}")] for n in range(20)]
    handles = [await client.submit("agent", request(each)) for each in calls]
    waits = [await next_event(handle, "call_waiting") for handle in handles]
    await asyncio.sleep(10)

    records = sum(map(len, world.broker.logs.values()))
    await asyncio.sleep(3 * 3600)

    assert sum(map(len, world.broker.logs.values())) == records
    assert await client.resolve(waits[0].call, "Built.")


@simulated
async def test_streams_send_their_first_piece_at_once_and_the_rest_together(world):
    loop, sent = asyncio.get_running_loop(), []

    async def send_events(topic, run, batch):
        sent.append((round(loop.time() - start, 3), *(e.text for e in read_events(batch))))

    async def stream(name, delay):
        request = SimpleNamespace(id=f"{name}-run-1-1", turn=1, attempt=1)
        await asyncio.sleep(delay)
        with closing(TextStream(SimpleNamespace(send_events=send_events), request)) as text:
            for _ in range(8):
                text.add(name)
                await asyncio.sleep(0.025)

    await asyncio.sleep(until_tick())
    start = loop.time()
    await asyncio.gather(stream("a", 0.01), stream("b", 0.04))

    assert sent[:2] == [(0.01, "a"), (0.04, "b")]
    assert sorted(sent[2:]) == [(0.1, "aaa"), (0.1, "bb"), (0.2, "aaaa"), (0.2, "bbbb")]
