import asyncio
import json
import signal

import pytest

from tests.cli.checks import assert_refused
from tests.support.runtime import report
from tests.support.waiting import eventually, next_event
from tests.toolkits.servers import HERE
from toolbus import Client, Context, Step, ToolError, tool
from toolbus.testing import ScriptedModel, call
from toolbus.toolkits.code import run_code
from toolbus.toolkits.code.kit import seal, unseal


@tool(effect="read", name="rows.get")
async def rows(count: int) -> list[dict]:
    if count < 0:
        raise ToolError("Too few.")
    return [{"id": n, "text": "filler " * 20} for n in range(count)]


@tool
async def save(text: str) -> str:
    return f"saved {text}"


@pytest.fixture
def script(runtime):
    async def run(code, *tools, **options):
        model = ScriptedModel(call("run_code", code=code), report)
        async with runtime(model, rows, save, *tools, tools=["*", run_code], **options) as client:
            result = await client.run("agent", "Go.")
        assert len(model.requests[-1].all_results) == 1, "only the script's result is seen"
        return result

    return run


async def test_a_script_filters_whole_results_and_calls_in_parallel(script, tmp_path):
    all_there = asyncio.Barrier(50)

    @tool(effect="read", concurrency=64)
    async def double(n: int) -> int:
        if n < 50:
            await all_there.wait()
        return 2 * n

    result = await script(
        "import asyncio\n"
        "found = await call_tool('rows.get', {'count': 1000})\n"
        "print('rows:', len(found))\n"
        "doubled = await asyncio.gather(*[double(n=row['id']) for row in found[:100]])\n"
        "{'sum': sum(doubled), 'note': await save(text='it')}",
        double,
        blobs=tmp_path,
    )

    assert result.output == 'ok: rows: 1000\n{"sum": 9900, "note": "saved it"}'
    parent, *children = result.calls
    assert [each.parent for each in children] == [parent.id] * 102


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        (
            "try:\n  await call_tool('rows.get', count=-1)\n"
            "except RuntimeError as e:\n  r = str(e)\nr",
            "ok: rows.get: error: Too few.",
        ),
        (
            "later = save(text='b')\n[await save(text='a'), await later]",
            'ok: ["saved a", "saved b"]',
        ),
        ("save(text='a')\n1", "ok: 1\n[Calls that were never awaited did not run: save.]"),
        (
            "import asyncio, datetime\nawait asyncio.sleep(500)\ndatetime.date.today().year > 2000",
            "ok: true",
        ),
    ],
)
async def test_what_a_script_can_do(script, code, expected):
    assert (await script(code)).output == expected


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("while True:\n  pass", "TimeoutError"),
        ("x = []\nwhile True:\n  x.append('a' * 10_000_000 + str(len(x)))", "MemoryError"),
        ("while True:\n  print('a' * 1000)", "The script failed"),
        ("def f():\n  return f()\nf()", "RecursionError"),
        ("while True:\n  save(text='never awaited')", "The script failed"),
        (
            "import asyncio\nwhile True:\n"
            "  await asyncio.gather(*[call_tool('rows.get', count=0) for _ in range(60)])",
            "a turn takes 1,000 calls",
        ),
        (
            "import random\nx = [random.random() for _ in range(400_000)]\nawait save(text='a')",
            "holds over 2 MiB",
        ),
        ("open('notes.txt').read()", "PermissionError"),
        ("import socket", "ModuleNotFoundError"),
        ("x = (", "SyntaxError"),
        ("await sav(text='a')", "Did you mean save?"),
        ("await save('a')", "only keyword arguments"),
        ("await save(text=float('nan'))", "must be JSON values"),
        ("await save(text='a')\n1 / 0", "do not repeat them: save (ok)"),
    ],
)
async def test_a_bad_script_gets_an_error_result(script, monkeypatch, code, cause):
    if code.startswith("while"):
        monkeypatch.setattr("toolbus.toolkits.code.sandbox.MAX_SECONDS", 0.5)

    output = (await script(code)).output

    assert output.startswith("error: ") and cause in output


async def test_an_agents_guards_hold_for_a_scripts_calls_and_a_pattern_gives_no_scripts(
    script, runtime
):
    result = await script(
        "await save(text='wolf')", argument_guards=lambda a: a.get("text") != "wolf"
    )
    assert [each.reason for each in result.calls] == ["tool_error", "blocked"]

    model = ScriptedModel(call("run_code", code="1"), report)
    async with runtime(model, run_code, save) as client:
        assert (await client.run("agent", "Go.")).calls[0].reason == "unknown_tool"


def test_a_waiting_script_loads_only_with_its_key_for_its_call():
    sealed = seal(b"state", b"key", "call")

    assert unseal(sealed, b"key", "call") == b"state"
    for attempt in [
        (sealed, b"other", "call"),
        (sealed, b"key", "other"),
        (sealed + "é", b"key", "call"),
    ]:
        with pytest.raises(ToolError, match="was changed"):
            unseal(*attempt)


async def test_any_tool_can_take_steps(runtime):
    @tool(effect="read")
    def save_all(texts: list[str], context: Context) -> object:
        if context.resumed:
            return [context.resumed.state, *(each.content for each in context.resumed.results)]
        return Step([("save", {"text": text}) for text in texts], state="kept")

    async with runtime(
        ScriptedModel(call("save_all", texts=["a", "b"]), report), save, save_all
    ) as c:
        output = (await c.run("agent", "Go.")).output

    assert json.loads(output.removeprefix("ok: ")) == ["kept", "saved a", "saved b"]


@pytest.mark.kafka
async def test_a_chain_of_50_calls_outlives_its_executor_and_repeats_no_write(stack, tmp_path):
    def sandbox():
        return stack.start(
            "executor", "toolbus.toolkits.code", env={"TOOLBUS_CODE_KEY": "0f1e2d3c" * 4}
        )

    ledger, app = tmp_path / "ledger", HERE / "scripting.py"
    stack.env["TEST_LEDGER"] = str(ledger)
    first = sandbox()
    for role in (["aggregator"], ["executor", app], ["model-worker", app]):
        stack.start(*role)
    await stack.command("agents", "apply", app)
    assert_refused(await stack.command("executor", "toolbus.toolkits.code"), 2, "TOOLBUS_CODE_KEY")
    await stack.ready()
    async with Client(stack.bus, namespace=stack.namespace) as client:
        handle = await client.submit(
            "agent", "n = 0\nwhile n < 50:\n  n = await ledger_add(number=n)\nn"
        )
        await eventually(lambda: ledger.exists() and len(ledger.read_text().split()) >= 5)
        await first.stop(signal.SIGKILL)
        second = sandbox()

        asked = await next_event(handle, "approval_requested")
        await second.stop(signal.SIGKILL)
        await client.decide(asked.call, True)
        sandbox()
        result = await handle.result()

    assert (result.output, asked.arguments) == ("50", {"number": 25})
    assert ledger.read_text().split() == list(map(str, range(50)))
