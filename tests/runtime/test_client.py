"""Submitting, following and finding runs."""

import asyncio
from contextlib import aclosing

import pytest

from tests.support.processes import new_namespace
from tests.support.waiting import next_event
from toolbus import Agent, BusUnavailable, Client, ConfigError, Limits, NotFound, Runtime, tool
from toolbus.client import history
from toolbus.testing import ScriptedModel, call


def echo():
    return ScriptedModel(lambda seen: " | ".join(seen.inputs))


@tool(effect="read")
async def add(a: int, b: int) -> int:
    return a + b


async def test_a_run_reports_its_calls_and_its_events_in_order(runtime, bus_url):
    model = ScriptedModel(call("add", a=1, b=2), lambda seen: f"It is {seen.results[0].content}.")
    async with runtime(model, add, bus=bus_url) as client:
        handle = await client.submit("agent", "1 + 2?")
        events = [event async for event in handle.events()]
        result = await handle.result()
        assert await client.get(handle.id) == result

    assert (result.id, result.status, result.output) == (handle.id, "completed", "It is 3.")
    (report,) = result.calls
    assert (report.tool, report.arguments, report.summary) == ("add", {"a": 1, "b": 2}, "3")
    assert [event.seq for event in events] == list(range(1, 9))
    assert [event.type for event in events] == [
        *("run_submitted", "turn_started", "turn_finished", "call_requested", "call_finished"),
        *("turn_started", "turn_finished", "run_finished"),
    ]


async def test_runs_of_one_conversation_queue_and_share_their_history(runtime, bus_url):
    async with runtime(echo(), bus=bus_url) as client:
        handles = [await client.submit("agent", text, conversation="Ünï/code") for text in "abc"]
        alone = await client.run("agent", "z")

        assert [(await each.result()).output for each in handles] == ["a", "a | b", "a | b | c"]
        assert alone.output == "z"


async def test_an_id_makes_a_submit_idempotent_across_restarts(runtime, bus_url):
    model, namespace = echo(), new_namespace()
    async with runtime(model, bus=bus_url, namespace=namespace) as client:
        first, twin = await asyncio.gather(*(client.run("agent", "a", id="k") for _ in range(2)))
    async with runtime(model, bus=bus_url, namespace=namespace) as client:
        again = await client.submit("agent", "ignored", id="k")
        numbers = [event.seq async for event in again.events()]
        assert first == twin == await again.result()
        assert (numbers, len(model.requests)) == ([1, 2, 3, 4], 1)

        later = await client.run("agent", "b", conversation=first.conversation)
        assert later.output == "a | b"


async def test_an_old_run_is_found_behind_many_newer_ones(runtime, monkeypatch):
    monkeypatch.setattr(history, "FIRST_WINDOW", 2)
    async with runtime(echo()) as client:
        results = [await client.run("agent", str(number)) for number in range(20)]

        assert await client.get(results[0].id) == results[0]
        for unknown in ("0" * 20 + "-" + "0" * 12, "nonsense"):
            with pytest.raises(NotFound, match=unknown):
                await client.get(unknown)


async def test_approvals_are_answered_through_the_client(runtime, bus_url):
    sent = []

    @tool(approval=lambda arguments: arguments["amount"] > 100)
    def pay(amount: int) -> None:
        sent.append(amount)

    model = ScriptedModel([call("pay", amount=n) for n in (5, 500, 900, "lots")], "Done.")
    async with runtime(model, pay, bus=bus_url) as client:
        handle = await client.submit("agent", "Pay.")
        yes = await next_event(handle, "approval_requested", arguments={"amount": 500})
        no = await next_event(handle, "approval_requested", arguments={"amount": 900})
        waiting = await client.get(handle.id)
        assert (waiting.status, waiting.calls[1].status) == ("awaiting_approval",) * 2
        assert set(sent) <= {5}

        await client.decide(yes.call, True, by="ada")
        await client.decide(no.call, False, by="ada", reason="Too much.")
        result = await handle.result()
        with pytest.raises(NotFound, match="its status is denied"):
            await client.decide(no.call, True)

    assert [each.status for each in result.calls] == ["ok", "ok", "denied", "error"]
    assert (sorted(sent), result.calls[1].decided_by) == ([5, 500], "ada")


async def test_the_feed_of_all_runs_resumes_where_its_group_stopped(runtime, bus_url):
    async def read_until(client, run):
        finished = []
        async with aclosing(client.events(group="audit")) as feed:
            async for event in feed:
                if event.type == "run_finished":
                    finished.append(event.result.output)
                    if event.run == run.id:
                        break
        return finished

    async with runtime(echo(), bus=bus_url) as client:
        await client.run("agent", "a", conversation="one")
        second = await client.run("agent", "b", conversation="one")
        assert await read_until(client, second) == ["a", "a | b"]

        third = await client.run("agent", "c", conversation="one")
        assert await read_until(client, third) == ["a | b", "a | b | c"], "the last one comes again"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"input": " "}, "not blank"),
        ({"input": None}, "must be a string"),
        ({"input": "x" * 5_000_000}, "limit is 4 MiB"),
        ({"conversation": "x" * 257}, "1 to 256"),
        ({"id": ""}, "1 to 256"),
        ({"context": {"socket": object()}}, "JSON values"),
        ({"context": {"blob": "x" * 70_000}}, "64 KiB"),
    ],
)
async def test_a_bad_submit_is_refused_with_its_cause(runtime, arguments, message):
    async with runtime(echo()) as client:
        with pytest.raises(ConfigError, match=message):
            await client.submit("agent", **{"input": "Hello."} | arguments)


async def test_text_that_is_not_valid_unicode_does_not_break_a_run(runtime):
    @tool(effect="read", retries=0)
    def broken() -> None:
        raise OSError("caf\udce9")

    model = ScriptedModel(lambda seen: seen.input if seen.turn else call("broken"))
    async with runtime(model, broken) as client:
        result = await client.run("agent", "caf\udce9", conversation="\udce9")

    assert result.output == "caf\\udce9"
    assert "caf\\udce9" in result.calls[0].error


async def test_an_unknown_agent_or_tool_is_named_with_its_nearest_match(runtime):
    async with runtime(echo(), add, tools=["ad"]) as client:
        with pytest.raises(NotFound, match=r"no agent named 'agnet'\. Did you mean agent"):
            await client.submit("agnet", "Hello.")
        result = await client.run("agent", "Hello.")

    assert (result.status, result.reason) == ("failed", "unknown_tool")
    assert "'ad', which is not in the catalog. Did you mean add?" in result.message


async def test_a_closed_client_does_not_leave_a_caller_waiting(runtime):
    gated = tool(effect="irreversible", name="gated")(lambda: None)
    async with runtime(ScriptedModel(call("gated")), gated) as client:
        waiting = asyncio.ensure_future((await client.submit("agent", "Go.")).result())

    with pytest.raises(BusUnavailable, match="closed before run"):
        await waiting
    with pytest.raises(ConfigError, match="not open"):
        await client.submit("agent", "Go.")


async def test_a_client_does_not_create_a_namespace_by_mistake(bus_url):
    async with Client(bus_url, namespace="misspelt") as client:
        with pytest.raises(NotFound, match="Check the namespace"):
            await client.submit("agent", "Hello.")


async def test_a_file_forgets_tools_that_the_app_no_longer_has(runtime, tmp_path):
    model, place = echo(), {"bus": f"sqlite:///{tmp_path}/bus.db", "namespace": "test"}
    for tools in ([add], []):
        async with runtime(model, *tools, **place) as client:
            await client.run("agent", "Hello.")

    assert [seen.tools for seen in model.requests] == [["add"], []]


async def test_tool_objects_that_an_agent_lists_are_served():
    agent = Agent("sums", model=ScriptedModel(call("add", a=2, b=2), "Four."), tools=[add])
    async with Runtime([agent]) as client:
        assert (await client.run("sums", "2 + 2?")).calls[0].summary == "4"


async def test_a_script_that_runs_out_fails_the_run_and_says_so(runtime):
    async with runtime(ScriptedModel(call("add", a=1, b=1)), add) as client:
        result = await client.run("agent", "Go.")

    assert "needs reply 2, and the script has 1" in result.message


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Agent("two words", model="openai:x"), "cannot name an agent"),
        (lambda: Agent("a", model="claude-sonnet-5-5"), "provider:name"),
        (lambda: Agent("a", model="openai:x", tools="add"), "must be a list"),
        (lambda: Agent("a", model="openai:x", tools=[print]), "@tool"),
        (lambda: Agent("a", model="openai:x", instructions=None), "instructions"),
        (lambda: Limits(turn=3), "The limits are: turns"),
        (lambda: Limits(turns=0), "greater than or equal to 1"),
        (lambda: Runtime(tools=[add, tool(name="add")(lambda: 1)]), "Two tools are named"),
    ],
)
def test_a_bad_definition_is_refused_at_once(build, message):
    with pytest.raises(ConfigError, match=message):
        build()
