"""An agent's model options, from the client to the provider and back, on every API."""

import base64
import json
from contextlib import AsyncExitStack

import pytest
from pydantic import BaseModel, Field

from tests.support.vendors import (
    AnthropicServer,
    ChatServer,
    Fail,
    GeminiServer,
    Raw,
    ResponsesServer,
    Say,
)
from toolbus import Agent, Attachment, ConfigError, Model, Runtime, Tool, tool
from toolbus.testing import ScriptedModel, call

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="
)
PDF = b"%PDF-1.4 a page"


@tool(effect="read")
async def price(sku: str, quantity: int = Field(default=1, ge=1, le=10)) -> str:
    return f"{quantity} of {sku}"


@tool(effect="read", name="crm.find/customer")
async def find(name: str) -> str:
    return f"found {name}"


def calls_then_results(*calls):
    def respond(seen):
        contents = [result.content for result in seen.results]
        return Say(json.dumps(contents)) if seen.turn else Say(calls=calls)

    return respond


@pytest.mark.parametrize("stream", [True, False])
async def test_a_tool_loop_with_an_awkward_name_and_bad_calls_completes(runtime, server, stream):
    def respond(seen):
        if seen.turn:
            return Say(" ".join(str(result.is_error) for result in seen.results))
        return Say(calls=[(seen.tools[0], {"name": "Zoë"}), ("price", {"sku": 1}), ("nope", {})])

    server.respond = respond
    async with runtime(server.model, price, find, stream=stream) as client:
        result = await client.run("agent", "Go.")

    assert result.output == "False True True"
    assert (result.calls[0].tool, result.calls[0].summary) == ("crm.find/customer", "found Zoë")
    assert result.usage.input_tokens > result.usage.output_tokens > 0


async def test_strict_mode_still_checks_ranges_and_hides_its_nulls(runtime, server):
    server.respond = calls_then_results(
        ("price", {"sku": "A", "quantity": None}), ("price", {"sku": "A", "quantity": 99})
    )
    async with runtime(server.model, price, strict=True) as client:
        defaulted, too_many = json.loads((await client.run("agent", "Go.")).output)

    assert defaulted == "1 of A"
    assert "quantity" in too_many and "10" in too_many


async def test_images_and_documents_travel_in_and_results_carry_images(runtime, server):
    @tool(effect="read")
    def chart() -> list:
        return ["Sales by month", Attachment.from_bytes(PNG, "sales.png")]

    shown = []
    server.respond = lambda seen: shown.append(seen) or calls_then_results(("chart", {}))(seen)
    given = [Attachment.from_bytes(PNG), Attachment.from_bytes(PDF, "terms.pdf")]
    async with runtime(server.model, chart) as client:
        result = await client.run("agent", "Look.", attachments=given)

    assert shown[0].attachments == [("image/png", PNG), ("application/pdf", PDF)]
    assert shown[1].results[0].attachments == [("image/png", PNG)]
    assert result.calls[0].summary == '["Sales by month", "[attachment 1: sales.png]"]'


class Quote(BaseModel):
    total: float = Field(gt=0)
    note: str = "none"


@pytest.mark.parametrize("output", [Quote, Quote.model_json_schema()], ids=["model", "schema"])
async def test_a_structured_answer_is_corrected_until_it_fits(runtime, server, output):
    answers, told = ["Sure!", '{"total": -1}', '{"total": 4.5, "note": null}'], []
    server.respond = lambda seen: told.append(seen.user_texts[-1]) or Say(answers.pop(0))
    async with runtime(server.model, output=output) as client:
        result = await client.run("agent", "Quote.")

    assert (result.status, result.output) == ("completed", {"total": 4.5})
    assert "one JSON object" in told[1]
    assert "- total:" in told[2]


async def test_an_answer_that_never_fits_fails_the_run(runtime):
    async with runtime(ScriptedModel(lambda seen: "{}"), output=Quote) as client:
        result = await client.run("agent", "Quote.")

    assert (result.reason, result.turns, result.output) == ("invalid_output", 3, "{}")


async def test_a_forced_choice_holds_for_each_runs_first_turn_only(runtime, anthropic):
    anthropic.respond = calls_then_results(("price", {"sku": "A"}))
    model = Model("anthropic:claude-haiku-5-5")
    async with runtime(model, price, find, tool_choice=price) as client:
        for _ in range(2):
            assert (await client.run("agent", "Go.", conversation="one")).turns == 2

    choices = [body.get("tool_choice", {}).get("type", "auto") for body in anthropic.requests]
    assert choices == ["tool", "auto"] * 2


@pytest.mark.parametrize(
    ("options", "statuses", "why"),
    [
        ({"tool_choice": "none"}, ["error", "error"], "no tool may be used"),
        ({"tool_choice": ["pri*"]}, ["ok", "error"], "Choose from: price"),
        ({"tool_choice": "price"}, ["ok", "error"], "Choose from: price"),
        ({"parallel_calls": False}, ["ok", "error"], "at most one call"),
    ],
)
async def test_a_choice_holds_even_if_the_server_ignores_it(runtime, options, statuses, why):
    model = ScriptedModel([call("price", sku="A"), call("crm.find/customer", name="B")], "Done.")
    async with runtime(model, price, find, **options) as client:
        result = await client.run("agent", "Go.")

    assert [each.status for each in result.calls] == statuses
    assert why in result.calls[1].error


async def test_forcing_a_tool_that_nobody_serves_says_so(runtime):
    async with runtime(ScriptedModel("Hi."), price, tool_choice="absent") as client:
        assert "tool_choice" in (await client.run("agent", "Go.")).message


async def test_a_vendors_tool_is_bound_to_an_executors_by_its_name(runtime, anthropic):
    bash = Tool(
        name="bash",
        description="Run a command.",
        input_schema={"type": "object", "properties": {"command": {"type": "string"}}},
        handler=lambda arguments, context: f"ran {arguments['command']}",
    )
    vendors = [{"type": "bash_20250124", "name": "bash"}]
    anthropic.respond = calls_then_results(("bash", {"command": "ls"}))
    async with runtime(Model(anthropic.model, tools=vendors), bash) as client:
        assert (await client.run("agent", "Go.")).output == '["ran ls"]'

    assert [each["type"] for each in anthropic.requests[0]["tools"]] == ["bash_20250124"]


async def test_one_worker_moves_a_conversation_through_every_vendor(monkeypatch):
    """Two of them speak the same API, each at its own address and with its own key."""
    vendors = [AnthropicServer, ChatServer, GeminiServer, ResponsesServer, ChatServer]

    def respond(seen):
        known = str(len(seen.all_results))
        return Say(known) if seen.turn else Say("Checking.", [("price", {"sku": "A"})] * 2)

    async with AsyncExitStack() as stack:
        servers, agents = [], []
        for number, vendor in enumerate(vendors):
            server = await stack.enter_async_context(vendor(respond))
            server.key = f"key-{number}"
            monkeypatch.setenv(f"KEY_{number}", server.key)
            model = Model(server.model, base_url=server.base_url, key_variable=f"KEY_{number}")
            servers.append(server)
            agents.append(Agent(f"agent{number}", model=model, tools=[price]))
        client = await stack.enter_async_context(Runtime(agents))
        results = [await client.run(each.name, "Go.", conversation="one") for each in agents * 2]

    assert [result.output for result in results] == [str(2 * n) for n in range(1, 11)]
    assert [server.rejected for server in servers] == [[]] * 5


async def test_the_vendors_key_is_not_sent_to_another_address(runtime, monkeypatch):
    async with ChatServer(lambda seen: Say("Hi.")) as elsewhere:
        monkeypatch.setenv("OPENAI_API_KEY", elsewhere.key)
        async with runtime(Model(elsewhere.model, base_url=elsewhere.base_url)) as client:
            result = await client.run("agent", "Hello.")

    assert (result.reason, elsewhere.requests) == ("auth", [])
    assert "key_variable" in result.message


async def test_the_prefix_is_the_same_whatever_the_order_of_tools_and_after_a_restart(
    runtime, server
):
    server.respond = calls_then_results(("price", {"sku": "A"}))
    for tools in ([price, find], [find, price]):
        async with runtime(server.model, *tools, instructions="Be brief.") as client:
            await client.run("agent", "Go.")

    assert json.dumps(server.requests[0]) == json.dumps(server.requests[2])
    history = ("messages", "input", "contents")
    fixed = [{k: v for k, v in body.items() if k not in history} for body in server.requests]
    assert len(set(map(json.dumps, fixed))) == 1


@pytest.mark.parametrize(
    ("name", "given", "dollars"),
    [
        ("anthropic:claude-unheard-of", {"input": 1e6, "output": 1e6}, "tokens"),
        ("anthropic:claude-unheard-of", None, None),
        ("anthropic:claude-sonnet-5-5", None, "some"),
    ],
)
async def test_a_runs_cost_adds_up(runtime, anthropic, name, given, dollars):
    anthropic.respond = calls_then_results(("price", {"sku": "A"}))
    async with runtime(Model(name, price=given), price) as client:
        usage = (await client.run("agent", "Go.")).usage

    if dollars == "some":
        assert 0 < usage.cost < 0.1
    else:
        assert usage.cost == (dollars and usage.input_tokens + usage.output_tokens)


def too_long(seen):
    error = {"type": "invalid_request_error", "message": "prompt is too long: 9 > 8 maximum"}
    fits = len(json.dumps(seen.body)) < 20_000
    return None if fits else Raw({"type": "error", "error": error}, 400)


async def test_a_result_that_overflows_the_context_is_stored_and_the_run_goes_on(
    runtime, anthropic
):
    dump = tool(name="dump", effect="read")(lambda: "row\n" * 50_000)
    anthropic.respond = lambda seen: too_long(seen) or calls_then_results(("dump", {}))(seen)
    async with runtime(anthropic.model, dump) as client:
        result = await client.run("agent", "Go.")

    assert "the start of 200,000 bytes" in result.output


async def test_input_that_overflows_the_context_fails_one_run_and_not_the_conversation(
    runtime, anthropic
):
    anthropic.respond = lambda seen: too_long(seen) or Say(seen.user_texts[-1])
    async with runtime(anthropic.model) as client:
        failed = await client.run("agent", "word " * 10_000, conversation="one")
        retried = await (await client.retry(failed.id)).result()
        after = await client.run("agent", "Shorter.", conversation="one")

    assert (failed.reason, retried.reason) == ("context_overflow",) * 2
    assert after.output == "Shorter."


async def test_an_image_that_the_provider_refuses_does_not_break_the_conversation(
    runtime, anthropic
):
    def respond(seen):
        if seen.attachments or any(result.attachments for result in seen.all_results):
            return Fail(400)
        return calls_then_results(("photo", {}))(seen)

    anthropic.respond = respond
    photo = tool(name="photo", effect="read")(lambda: Attachment.from_bytes(PNG))
    async with runtime(anthropic.model, photo) as client:
        attachments = [Attachment.from_bytes(PNG)]
        failed = await client.run("agent", "Look.", attachments=attachments, conversation="one")
        after = await client.run("agent", "Take one.", conversation="one")

    assert failed.reason == "bad_request"
    assert "left out, because the provider did not accept it" in after.output


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Model("openai:x", base_url="localhost:8000"), "HTTP URL"),
        (lambda: Model("openai:x", base_url="http://me:secret@host"), "key_variable"),
        (lambda: Model("openai:x", key_variable="sk-1234"), "not the key"),
        (lambda: Model("openai:x", headers={"Authorization": "Bearer x"}), "would hold a key"),
        (lambda: Model("openai:x", headers={"a": "b\r\nc: d"}), "one line"),
        (lambda: Model("openai:x", options={"top_p": object()}), "JSON values"),
        (lambda: Model("openai:x", price={"input": 1, "output": 1, "cached": 1}), "no 'cached'"),
        (lambda: Agent("a", model="openai:x", tools=[price], tool_choice="any"), "not in tools"),
        (lambda: Agent("a", model="openai:x", output=list[int]), "not describe an object"),
        (lambda: Agent("a", model="openai:x", output=object()), "unusable output"),
        (lambda: Attachment.from_bytes(b"PK\x03\x04\x00"), "not a PNG"),
        (lambda: Attachment.from_bytes(PNG + bytes(4_000_000)), "larger than 3 MiB"),
        (lambda: Attachment.from_file("absent.png"), "Cannot read absent.png"),
    ],
)
def test_a_bad_definition_is_refused_at_once(build, message):
    with pytest.raises(ConfigError, match=message):
        build()


async def test_attachments_beyond_a_results_limit_are_named_and_left_out(runtime):
    large = Attachment.from_bytes(PNG + bytes(2_000_000), "large.png")
    album = tool(name="album", effect="read")(lambda: {"first": large, "second": large})
    model = ScriptedModel(call("album"), "Done.")
    async with runtime(model, album) as client:
        await client.run("agent", "Go.")

    (result,) = model.requests[-1].results
    assert result.attachments == (large,)
    assert "large.png is left out" in json.loads(result.content)["second"]
