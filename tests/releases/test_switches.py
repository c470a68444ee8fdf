"""Pausing tools and agents, and cancelling many runs. The time is simulated."""

import asyncio

from tests.simulation.broker import EPOCH
from tests.simulation.shop import delegate, make_tool, relay, request, step
from tests.simulation.world import simulated
from tests.support.waiting import next_event
from toolbus.client.orders import give, new_cancel, new_order, new_switch
from toolbus.namespace import AgentCatalog, ToolCatalog, publish_agents
from toolbus.wire.orders import RemoveAgent


async def switch(world, client, subject, name, pause=True):
    async with (ToolCatalog if subject == "tool" else AgentCatalog)(world.bus) as catalog:
        order = await new_switch(catalog, subject, name, pause=pause, by="Ada", reason="")
    assert (await give(client, order)).is_confirmed


def repeat(world, kind):
    """Append the first such order again, as the bus may."""
    for partition, log in list(world.broker.logs.items()):
        for record in [r for r in log if partition.topic == "inbox" and kind in r.value][:1]:
            world.broker.append(partition, record.key, record.value)


@simulated
async def test_a_pause_answers_queued_calls_at_once_and_they_never_run(world):
    client = await world.open("aggregator", "model-worker")
    world.start("executor", tools=[make_tool("look", effect="read", concurrency=1)])
    await asyncio.sleep(3)
    handle = await client.submit("agent", request([step("look", str(n), 30) for n in range(4)]))
    await next_event(handle, "call_started")

    began = world.loop.now
    await switch(world, client, "tool", "look")
    await switch(world, client, "tool", "look", pause=False)
    calls = (await handle.result()).calls
    await asyncio.sleep(200)

    refused = [call for call in calls if call.reason == "not_allowed"]
    assert len(refused) == 3 and len(world.evidence.starts) == 1
    assert max(call.finished_at for call in refused) - EPOCH - began < 2


@simulated
async def test_new_reads_and_writes_of_a_paused_tool_do_not_run_even_after_a_restart(world):
    client = await world.open()
    for name in ("look", "charge"):
        await switch(world, client, "tool", name)
    await asyncio.sleep(5)
    world.replace("aggregator")

    turn = [step("look", "a"), step("charge", "b"), relay("c", step("look", "d"))]
    result = await client.run("agent", request(turn))
    await asyncio.sleep(5)

    reasons = [call.reason for call in result.calls]
    assert reasons == ["not_allowed", "not_allowed", None, "not_allowed"]
    assert world.evidence.starts == []


@simulated
async def test_the_next_aggregator_knows_of_a_pause_with_no_executor_to_tell_it(world):
    client = await world.open()
    await switch(world, client, "tool", "charge")
    # A checkpoint must pass the order, or the next aggregator would fold it again.
    await client.run("agent", request())
    await asyncio.sleep(5)
    world.one("executor").kill()
    world.replace("aggregator")

    result = await client.run("agent", request([step("charge", "a")]))

    assert result.calls[0].reason == "not_allowed"


@simulated
async def test_a_call_that_is_approved_during_a_pause_does_not_run(world):
    client = await world.open()
    handle = await client.submit("agent", request([step("wire", "a")]))
    asked = await next_event(handle, "approval_requested")
    await switch(world, client, "tool", "wire")

    await client.decide(asked.call, True)

    assert (await handle.result()).calls[0].reason == "not_allowed"


@simulated
async def test_nested_steps_end_when_their_tool_is_paused(world):
    client = await world.open()
    handle = await client.submit("agent", request([relay("a", relay("b", step("look", "c", 9)))]))
    await next_event(handle, "call_started")

    await switch(world, client, "tool", "relay")

    result = await handle.result()
    assert [call.reason for call in result.calls] == ["not_allowed", "not_allowed", None]
    assert result.status == "completed"


@simulated
async def test_a_repeat_of_a_pause_does_not_undo_its_resume(world):
    client = await world.open()
    await switch(world, client, "tool", "charge")
    await switch(world, client, "tool", "charge", pause=False)

    repeat(world, b'"kind":"switch"')

    assert (await client.run("agent", request([step("charge", "a")]))).calls[0].status == "ok"


@simulated
async def test_a_paused_sub_agent_waits_and_no_clock_runs_meanwhile(world):
    client = await world.open(duration=60)
    handle = await client.submit("agent", request([delegate([step("look", "a", 9)])]))
    await world.until(lambda: world.evidence.starts)

    await switch(world, client, "agent", "helper")
    await asyncio.sleep(600)
    assert len(world.evidence.prompts) == 2
    await switch(world, client, "agent", "helper", pause=False)

    result = await handle.result()
    assert (result.status, result.calls[0].status) == ("completed", "ok")


@simulated
async def test_a_pause_takes_back_a_request_that_waits_for_a_model_worker(world):
    client = await world.open("aggregator", "executor")
    handle = await client.submit("agent", request())
    await anext(handle.events())

    await switch(world, client, "agent", "agent")
    world.start("model-worker")
    await asyncio.sleep(60)
    assert world.evidence.prompts == []
    await switch(world, client, "agent", "agent", pause=False)

    types = [event.type async for event in handle.events()]
    assert types[1:4] == ["run_paused", "run_resumed", "turn_started"]


@simulated
async def test_a_run_that_a_pause_has_refused_runs_only_if_it_is_submitted_again(world):
    client = await world.open()
    await switch(world, client, "agent", "agent")
    assert (await client.run("agent", request(), id="one")).reason == "agent_paused"
    await switch(world, client, "agent", "agent", pause=False)

    repeat(world, b'"kind":"message"')
    await asyncio.sleep(30)

    assert world.evidence.prompts == []
    assert (await client.run("agent", request(), id="one")).status == "completed"


@simulated
async def test_an_order_cancels_queued_runs_too_and_spares_later_ones(world):
    client = await world.open()
    slow = request([step("look", "a", 60)])
    handles = [await client.submit("agent", slow, conversation="c") for _ in range(3)]
    await next_event(handles[0], "call_started")

    assert await give(client, new_cancel("agent", None, "Ada", "Runaway")) == (True, 3)
    messages = {(await handle.result()).message for handle in handles}
    assert (messages, len(world.evidence.prompts)) == (
        {"The run was cancelled by Ada (Runaway)."},
        1,
    )

    later = await client.submit("agent", slow, conversation="c")
    await next_event(later, "call_started")
    world.replace("aggregator")
    repeat(world, b'"kind":"cancel_runs"')
    assert (await later.result()).status == "completed"


@simulated
async def test_a_removal_that_is_folded_again_spares_an_agent_published_since(world):
    client = await world.open()
    await asyncio.sleep(5)
    async with AgentCatalog(world.bus) as catalog:
        brief = catalog.entries["brief"]
        world.broker.take_down("snapshots")
        await give(client, new_order(RemoveAgent, "Ada", "", name="brief"))
        await catalog.sync()
        assert "brief" not in catalog.entries
        await publish_agents(world.bus, [brief])

        world.replace("aggregator")
        world.broker.lose_unacknowledged("snapshots")
        world.broker.bring_up("snapshots")
        await client.run("agent", request())
        await asyncio.sleep(30)

        assert "brief" in catalog.entries


@simulated
async def test_a_model_is_not_told_who_has_stopped_its_sub_agent_or_why(world):
    client = await world.open()
    task = delegate([step("look", "a", 60)])
    handle = await client.submit("agent", request([task], [task]))
    await world.until(lambda: world.evidence.starts)

    await switch(world, client, "agent", "helper")
    await give(client, new_cancel("helper", None, "Ada", "Breach"))

    cancelled, refused = (call.error for call in (await handle.result()).calls)
    assert "(cancelled)" in cancelled and "(agent_paused)" in refused
    assert not any(word in cancelled + refused for word in ("Ada", "Breach"))


@simulated
async def test_an_executor_refuses_a_write_that_an_aggregator_behind_the_pause_has_granted(world):
    client = await world.open()
    async with ToolCatalog(world.bus) as catalog:
        order = await new_switch(catalog, "tool", "charge", pause=True, by="Ada", reason="")
        await catalog.show_switch(order)

    (call,) = (await client.run("agent", request([step("charge", "a")]))).calls

    assert (call.status, call.reason, world.evidence.starts) == ("error", "not_allowed", [])
