"""Cancels, provider failures and large conversations, with a vendor's SDK over HTTP."""

import asyncio
import random
import time

import pytest

from tests.support.processes import new_namespace
from tests.support.vendors import Fail, Say
from tests.support.waiting import eventually
from toolbus import ConfigError, Limits, tool
from toolbus.bus.kafka import consumers
from toolbus.testing import ScriptedModel, call

pytestmark = pytest.mark.usefixtures("quick_leases", "quick_retries")


async def forever(stages):
    stages.append("began")
    try:
        await asyncio.Event().wait()
    finally:
        stages.append("stopped")


async def test_cancel_closes_the_providers_connection(runtime, anthropic, bus_url):
    stages = []
    anthropic.respond = lambda seen: Say("Here.") if stages else forever(stages)
    async with runtime(anthropic.model, bus=bus_url) as client:
        handle = await client.submit("agent", "Think.", conversation="one")
        await eventually(lambda: stages)

        await handle.cancel()

        await eventually(lambda: stages == ["began", "stopped"])
        assert (await handle.result()).status == "cancelled"
        assert (await client.run("agent", "Hello?", conversation="one")).output == "Here."


async def test_cancel_stops_running_tools_and_the_conversation_goes_on(runtime, anthropic, bus_url):
    stages = []

    async def endless() -> None:
        await forever(stages)

    def respond(seen):
        if len(seen.user_texts) == 1:
            return Say(calls=[("read", {}), ("write", {})])
        return Say(" ".join(result.content for result in seen.all_results))

    anthropic.respond = respond
    tools = [tool(name=effect, effect=effect)(endless) for effect in ("read", "write")]
    async with runtime(anthropic.model, *tools, bus=bus_url) as client:
        handle = await client.submit("agent", "Work.", conversation="one")
        await eventually(lambda: len(stages) == 2)

        await client.cancel(handle.id)

        await eventually(lambda: stages.count("stopped") == 2)
        assert [each.status for each in (await handle.result()).calls] == ["cancelled", "unknown"]
        assert "may or may not" in (await client.run("agent", "Well?", conversation="one")).output


async def test_a_provider_that_recovers_is_retried_without_the_sdk_retrying_too(runtime, anthropic):
    answers = [Fail(529), Fail(429, retry_after=0.3), Fail(500), Say("Back.")]
    anthropic.respond = lambda seen: answers.pop(0)
    async with runtime(anthropic.model) as client:
        handle = await client.submit("agent", "Hello.")
        retries = [event async for event in handle.events() if event.type == "turn_retrying"]

        assert (await handle.result()).output == "Back."
    tried = [event for event in retries if event.reason != "backing_off"]
    assert [event.reason for event in tried] == ["overloaded", "rate_limited", "provider_error"]
    assert tried[1].delay >= 0.3


async def test_a_fallback_of_another_vendor_takes_over_in_mid_run(runtime, anthropic, openai):
    anthropic.respond = lambda seen: Fail(529) if seen.turn else Say(calls=[("price", {})])
    openai.respond = lambda seen: Say(f"It is {seen.results[0].content}.")
    price = tool(name="price", effect="read")(lambda: 42)

    async with runtime(anthropic.model, price, fallbacks=[openai.model]) as client:
        assert (await client.run("agent", "How much?")).output == "It is 42."


async def test_a_failed_run_is_retried_from_its_last_turn(runtime, anthropic, bus_url):
    charges = []
    charge = tool(name="charge")(lambda: charges.append(1))
    anthropic.respond = lambda seen: Fail(500) if seen.turn else Say(calls=[("charge", {})])
    async with runtime(
        anthropic.model, charge, bus=bus_url, limits=Limits(model_retries=1)
    ) as client:
        failed = await client.run("agent", "Charge.")
        assert (failed.status, failed.reason) == ("failed", "provider_error")

        anthropic.respond = lambda seen: Say(f"{seen.user_texts} {len(seen.results)}")
        resumed = await (await client.retry(failed.id)).result()

        assert (resumed.output, charges) == ("['Charge.'] 1", [1])
        assert await (await client.retry(failed.id)).result() == resumed
        with pytest.raises(ConfigError, match="only a failed run"):
            await client.retry(resumed.id)


async def test_a_large_conversation_works_and_one_past_the_limit_stops_alone(
    runtime, anthropic, bus_url
):
    @tool(effect="read")
    def page(number: int) -> str:
        # Noise, so that compression cannot hide the size.
        return random.Random(number).randbytes(375_000).hex()

    def respond(seen):
        if seen.user_texts[-1] == "at once":
            return Say(calls=[("page", {"number": number}) for number in range(12)])
        if len(seen.all_results) < int(seen.user_texts[-1]):
            return Say(calls=[("page", {"number": len(seen.all_results)})])
        return Say(str(sum(len(result.content) for result in seen.all_results)))

    anthropic.respond = respond
    place = {"bus": bus_url, "namespace": new_namespace(), "compaction": None}
    async with runtime(anthropic.model, page, **place) as client:
        assert (await client.run("agent", "4", conversation="large")).output == "3000000"

    async with runtime(anthropic.model, page, **place) as client:
        assert (await client.run("agent", "0", conversation="large")).output == "3000000"
        too_large = await client.submit("agent", "at once", conversation="large")
        others = await asyncio.gather(*(client.run("agent", "0") for _ in range(24)))
        stopped = await too_large.result()

    assert (stopped.status, stopped.reason) == ("stopped", "conversation_too_large")
    assert "7 MiB" in stopped.message
    async with runtime(anthropic.model, page, **place) as client:
        others += await asyncio.gather(*(client.run("agent", "0") for _ in range(24)))
    assert {result.status for result in others} == {"completed"}


@pytest.mark.kafka
async def test_calls_that_outlast_a_members_session_run_once(runtime, kafka, monkeypatch):
    monkeypatch.setattr(consumers, "SESSION_TIMEOUT_MS", 3500)
    starts = []

    def lasting(name: str) -> None:
        starts.append(name)
        time.sleep(4)

    tools = [tool(name=effect, effect=effect)(lasting) for effect in ("read", "write")]
    model = ScriptedModel([call("read", name="read"), call("write", name="write")], "Done.")
    async with runtime(model, *tools, bus=kafka.url) as client:
        result = await client.run("agent", "Go.")

    assert [(each.status, each.attempts) for each in result.calls] == [("ok", 1)] * 2
    assert sorted(starts) == ["read", "write"]
