"""How calls are run, and what the model is told."""

import asyncio
import threading
import time
from itertools import pairwise

import pytest

from tests.support.waiting import eventually
from toolbus import ConfigError, Context, Limits, Tool, ToolError, tool
from toolbus.roles.claims import RENEW_SECONDS
from toolbus.testing import ScriptedModel, call


def asks(*calls):
    return ScriptedModel(list(calls), "Done.")


async def told(runtime, tools, *calls, **options):
    model = asks(*calls)
    async with runtime(model, *tools, **options) as client:
        result = await client.run("agent", "Go.")
    assert result.status == "completed"
    return model.requests[-1].results


async def test_every_failure_reaches_the_model_with_a_next_step(runtime, caplog):
    @tool(effect="read", retries=0, timeout=0.05)
    async def fragile(how: str) -> object:
        if how == "refuse":
            raise ToolError("No such code. Search first.")
        if how == "hang":
            await asyncio.Event().wait()
        return object() if how == "opaque" else 1 / 0

    hows = [call("fragile", how=how) for how in ("refuse", "crash", "hang", "opaque", 5)]
    results = await told(runtime, [fragile], *hows, call("fragile", how="x", y=1), call("fragil"))

    assert [each.status for each in results] == ["error"] * 2 + ["timeout"] + ["error"] * 4
    refused, crashed, hung, opaque, invalid, extra, unknown = (each.content for each in results)
    assert refused == "No such code. Search first."
    assert "ZeroDivisionError" in crashed and "Try" in crashed and "Traceback" not in crashed
    assert "within 0.05 s" in hung and "Try" in hung
    assert "cannot be shown" in opaque
    assert "how" in invalid and "string" in invalid
    assert "y: there is no such argument" in extra
    assert "Did you mean fragile?" in unknown
    assert "Traceback" in caplog.text and "1 / 0" in caplog.text


async def test_a_write_that_happened_is_never_reported_as_failed(runtime):
    @tool(timeout=0.05)
    async def charge(then: str) -> object:
        if then == "hang":
            await asyncio.Event().wait()
        return object() if then == "opaque" else 1 / 0

    calls = [call("charge", then=then) for then in ("crash", "hang", "opaque")]

    assert [each.status for each in await told(runtime, [charge], *calls)] == [
        "unknown",
        "unknown",
        "ok",
    ]


async def test_a_slow_guard_does_not_count_toward_a_writes_timeout(runtime, monkeypatch):
    monkeypatch.setattr("toolbus.fold.calls.OVERRUN_GRACE", 0)

    async def slow(text):
        await asyncio.sleep(RENEW_SECONDS + 0.5)

    @tool(timeout=0.5, result_guards=[slow])
    async def charge() -> str:
        return "charged"

    (result,) = await told(runtime, [charge], call("charge"))

    assert (result.status, result.content) == ("ok", "charged")


@pytest.mark.usefixtures("quick_retries")
@pytest.mark.parametrize("options", [{"effect": "read"}, {"idempotent": True}])
async def test_what_may_be_repeated_is_retried_under_one_call_id(runtime, options):
    ids = []

    @tool(**options)
    def flaky(context: Context) -> str:
        ids.append(context.call_id)
        if len(ids) < 3:
            raise ConnectionError
        return "third time"

    async with runtime(asks(call("flaky")), flaky) as client:
        (report,) = (await client.run("agent", "Go.")).calls

    assert (report.status, report.summary, report.attempts) == ("ok", "third time", 3)
    assert ids == [report.id] * 3


async def test_a_call_shorter_than_a_millisecond_has_a_duration(runtime, bus_url):
    @tool(effect="read")
    async def quick(number: int) -> int:
        return number

    model = ScriptedModel(*([call("quick", number=number)] for number in range(10)), "Done.")
    async with runtime(model, quick, bus=bus_url) as client:
        result = await client.run("agent", "Go.")

    durations = [each.duration for each in result.calls]
    assert len(durations) == 10 and min(durations) > 0
    # A clock that counts in milliseconds would give the same few values.
    assert len({round(each, 9) for each in durations}) > 5


async def test_sync_calls_overlap_on_threads(runtime):
    together = threading.Barrier(12, timeout=10)

    @tool(effect="read", retries=0)
    def blocking() -> int:
        return together.wait()

    results = await told(runtime, [blocking], *[call("blocking")] * 12)

    assert sorted(int(each.content) for each in results) == list(range(12))


async def test_a_full_tool_holds_to_its_concurrency_and_blocks_no_other(runtime):
    running, most, opened = [], [], asyncio.Event()

    @tool(effect="read", concurrency=2)
    async def narrow() -> None:
        running.append(1)
        most.append(len(running))
        await opened.wait()
        await asyncio.sleep(0)
        running.pop()

    @tool(effect="read")
    async def opener() -> None:
        await eventually(lambda: len(running) == 2)
        opened.set()

    results = await told(runtime, [narrow, opener], *[call("narrow")] * 6, call("opener"))

    assert ({each.status for each in results}, max(most), len(most)) == ({"ok"}, 2, 6)


async def test_a_timed_out_thread_keeps_its_slot_until_it_returns(runtime):
    release, started = threading.Event(), []

    @tool(effect="read", concurrency=1, timeout=0.2, retries=0, queue_timeout=0.6)
    def stuck() -> None:
        started.append(1)
        release.wait(10)

    model = asks(call("stuck"), call("stuck"))
    async with runtime(model, stuck) as client:
        first = await client.run("agent", "Go.")
        assert ["No service took up" in each.error for each in first.calls] == [False, True]
        release.set()
        second = await client.run("agent", "Go.")

    assert [each.status for each in second.calls] == ["ok", "ok"]
    assert len(started) == 3, "the call that expired in the queue is dropped"


async def test_a_rate_limit_spaces_calls_out(runtime):
    starts = []

    @tool(effect="read", rate_limit=20)
    async def metered() -> None:
        starts.append(time.monotonic())

    began = time.monotonic()
    await told(runtime, [metered], *[call("metered")] * 5)

    assert all(earlier < later for earlier, later in pairwise(starts))
    assert starts[-1] - began >= 4 / 20 - 0.005


async def test_a_tool_gets_its_context_and_the_lifespans_resources(runtime):
    stages = []

    async def lifespan():
        stages.append("opened")
        yield {"pool": "ready"}
        stages.append("closed")

    @tool(effect="read", timeout=30)
    def who(context: Context) -> list:
        return [
            context.values["tenant"],
            context.resources,
            0 < context.deadline - time.time() <= 30,
        ]

    async with runtime(asks(call("who")), who, lifespan=lifespan) as client:
        result = await client.run("agent", "Go.", context={"tenant": "acme"})
        assert stages == ["opened"]

    assert result.calls[0].summary == '["acme", {"pool": "ready"}, true]'
    assert stages == ["opened", "closed"]


async def test_a_lifespan_that_fails_stops_the_start(runtime):
    async def lifespan():
        raise OSError("no database")
        yield

    @tool
    def unused() -> None: ...

    with pytest.raises(ConfigError, match=r"lifespan failed to start \(OSError: no database"):
        async with runtime(asks(), unused, lifespan=lifespan):
            pass


async def test_a_raw_tool_with_an_awkward_name_gets_its_arguments_unchanged(runtime, bus_url):
    got = []
    raw = Tool(
        name="maths.v2/echo",
        description="Echo.",
        input_schema={"type": "object"},
        handler=lambda arguments, context: got.append(arguments),
    )
    arguments = {"big": 10**30, "float": 1.0, "none": None, "nested": [{"é": "\n"}]}

    (result,) = await told(runtime, [raw], call("maths.v2/echo", **arguments), bus=bus_url)

    assert (result.status, repr(got)) == ("ok", repr([arguments]))


async def test_calls_beyond_the_limit_and_outside_the_agents_tools_are_not_run(runtime):
    ran = []

    @tool(effect="read")
    async def allowed(n: int) -> None:
        ran.append(n)

    @tool(effect="read")
    async def secret() -> None:
        ran.append("secret")

    calls = [call("secret"), *(call("allowed", n=n) for n in range(1, 800))]
    model = asks(*calls)
    options = {"tools": ["allow*"], "limits": Limits(calls_per_turn=3)}
    async with runtime(model, allowed, secret, **options) as client:
        await client.run("agent", "Go.")

    seen = model.requests[-1]
    assert (sorted(ran), seen.tools, len(seen.results)) == ([1, 2], ["allowed"], 800)
    assert "at most 3 calls" in seen.results[-1].content
