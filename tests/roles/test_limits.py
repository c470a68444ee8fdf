"""Loops and limits: each stop names its cause, and leaves a conversation that a provider takes."""

import asyncio

import pytest

from tests.support.runtime import report
from tests.support.vendors import Say
from toolbus import Limits, Model, tool
from toolbus.testing import ScriptedModel, call


@tool(effect="read")
async def look(at: str, lens: int = 0) -> str:
    if at == "the sun":
        await asyncio.Event().wait()
    return "nothing new"


@tool(effect="read", polling=True)
async def status() -> str:
    return "pending"


@pytest.mark.parametrize("cycle", ["A", "AB", "ABC"])
async def test_a_loop_is_warned_of_the_third_time_and_stopped_the_fourth(runtime, anthropic, cycle):
    def respond(seen):
        if seen.user_texts[-1] == "Stop.":
            return Say("Stopped.")
        arguments = [("at", cycle[seen.turn % len(cycle)]), ("lens", 1)]
        return Say(calls=[("look", dict(arguments[:: (-1) ** seen.turn]))])

    anthropic.respond = respond
    async with runtime(anthropic.model, look) as client:
        result = await client.run("agent", "Go.", conversation="c")
        after = await client.run("agent", "Stop.", conversation="c")

    size = len(cycle)
    assert [each.reason for each in result.calls] == [None] * 2 * size + ["loop"] * (size + 1)
    assert "Use the result that you have" in result.calls[2 * size].error
    assert (result.status, result.reason) == ("stopped", "loop")
    assert "look" in result.message and "polling=True" in result.message
    assert after.output == "Stopped."


async def test_repeats_within_a_turn_by_a_polling_tool_or_in_later_runs_are_no_loop(runtime):
    def model(seen):
        if seen.turn < 2:
            return [call("look", at="A")] * 5
        return call("status") if seen.turn < 8 else "Done."

    async with runtime(ScriptedModel(model), look, status) as client:
        results = [await client.run("agent", "Go.", conversation="c") for _ in range(2)]

    assert [each.status for result in results for each in result.calls] == ["ok"] * 32


@pytest.mark.parametrize(
    ("limit", "reason", "at"),
    [
        ({"turns": 3}, "turn_limit", "it"),
        ({"tokens": 5}, "token_limit", "it"),
        ({"cost": 0.5}, "cost_limit", "it"),
        ({"duration": 2}, "duration_limit", "the sun"),
    ],
)
async def test_a_limit_stops_the_run_and_not_the_conversation(
    runtime, anthropic, limit, reason, at
):
    def respond(seen):
        if seen.user_texts[-1] == "Go.":
            return Say(calls=[("look", {"at": at, "lens": seen.turn})])
        return Say("Hello.")

    anthropic.respond = respond
    model = Model(anthropic.model, price={"input": 1e6, "output": 1e6})
    async with runtime(model, look, limits=Limits(**limit)) as client:
        # The first call imports the SDK, which takes a while.
        await client.run("agent", "Hi.")
        stopped = await client.run("agent", "Go.", conversation="c")
        after = await client.run("agent", "Hi.", conversation="c")

    ((name, value),) = limit.items()
    assert (stopped.status, stopped.reason) == ("stopped", reason)
    assert f"Limits({name}={value})" in stopped.message and "Raise the limit" in stopped.message
    assert after.output == "Hello."


async def test_a_cost_limit_on_an_unpriced_model_is_refused_before_any_call(runtime, anthropic):
    async with runtime("anthropic:homemade-1", limits=Limits(cost=1)) as client:
        result = await client.run("agent", "Go.")

    assert (result.status, result.reason, anthropic.requests) == ("failed", "unpriced_model", [])
    assert "price=" in result.message


async def test_of_800_calls_in_one_reply_the_first_run_and_the_rest_get_errors(runtime):
    model = ScriptedModel([call("look", at=str(n)) for n in range(800)], report)
    async with runtime(model, look) as client:
        result = await client.run("agent", "Go.")

    assert [each.status for each in result.calls] == ["ok"] * 64 + ["error"] * 736
    assert "at most 64 calls. Make this one in the next" in result.calls[-1].error
