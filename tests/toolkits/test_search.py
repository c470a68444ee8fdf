import json
from pathlib import Path

import pytest

from tests.support.processes import new_namespace
from tests.support.runtime import report
from tests.support.vendors import AnthropicServer, ResponsesServer, Say
from toolbus import Agent, Runtime, Tool
from toolbus.testing import ScriptedModel, call
from toolbus.tools.search import SearchIndex
from toolbus.wire.tools import ToolDefinition

BFCL = Path(__file__).parents[3] / "shared" / "data" / "bfcl"


def simple(name, description):
    schema = {"type": "object", "properties": {"id": {"type": "integer"}}}
    return Tool(
        name=name,
        description=description,
        input_schema=schema,
        handler=lambda *_: name,
        effect="read",
    )


TOOLS = [
    simple("shop_help", "Explains the shop."),
    simple("shop.orders.cancel", "Cancels an order."),
    simple("shop_weather", "Forecasts rain."),
    simple("admin_cancel_orders", "Cancels every order."),
]


@pytest.mark.skipif(not BFCL.exists(), reason="../shared/data is absent")
@pytest.mark.parametrize("file", ["selection.jsonl", "parallel.jsonl"])
def test_recall_at_five_with_all_tools_pooled(file):
    cases = [json.loads(line) for line in (BFCL / file).read_text().splitlines()]
    pool = {tool["name"]: tool for case in reversed(cases) for tool in case["tools"]}
    index = SearchIndex([ToolDefinition(**tool) for tool in pool.values()])

    def recall(case):
        query = " ".join(each["content"] for each in case["question"] if each["role"] == "user")
        wanted = {each["name"] for each in case["calls"]}
        return len(wanted & {tool.name for tool in index.best(query, 5, bool)}) / len(wanted)

    mean = sum(map(recall, cases)) / len(cases)
    print(f"{file}: recall@5 {mean:.3f}, {len(cases)} questions, {len(pool)} tools")
    assert mean >= 0.90


@pytest.mark.parametrize(
    ("query", "first"),
    [
        ("cancelling my order", "shop.orders.cancel"),
        ("wether forcast", "shop_weather"),
        ("the", None),
    ],
)
def test_endings_and_typos_do_not_matter(query, first):
    found = SearchIndex([tool.definition for tool in TOOLS]).best(
        query, 1, lambda name: "admin" not in name
    )

    assert [tool.name for tool in found] == [first] * bool(first)
    assert SearchIndex([]).best(query, 5, bool) == []


def prefix_of(request):
    tools = [tool for tool in request["tools"] if not tool.get("defer_loading")]
    return json.dumps([tools, request.get("system"), request.get("instructions")])


async def test_a_found_tool_is_called_and_the_prefix_stays(runtime, server):
    def respond(seen):
        if seen.turn < 2:
            return Say(calls=[("search_tools", {"query": "cancel an order" + "!" * seen.turn})])
        if seen.turn == 3:
            return Say(seen.results[0].content)
        if "call_tool" in seen.tools:
            name = json.loads(seen.results[0].content)[0]["name"]
            return Say(calls=[("call_tool", {"name": name, "arguments": {"id": 1}})])
        return Say(calls=[(seen.tools[-1], {"id": 1})])

    server.respond = respond
    options = {"tools": ["shop*"], "tool_search": True, "pinned": ["shop_help"]}
    async with runtime(server.model, *TOOLS, **options) as client:
        result = await client.run("agent", "Go.")

    assert (result.output, result.calls[-1].arguments) == ("shop.orders.cancel", {"id": 1})
    (prefix,) = set(map(prefix_of, server.requests))
    assert "shop_help" in prefix and "Cancels" not in prefix
    assert ("call_tool" not in prefix) == isinstance(server, AnthropicServer | ResponsesServer)
    assert "admin" not in json.dumps(server.requests)


async def test_an_agent_reaches_no_tool_outside_its_own(runtime):
    attempts = [
        call("admin_cancel_orders"),
        call("call_tool", name="admin_cancel_orders", arguments={}),
        call(
            "call_tool",
            name="call_tool",
            arguments={"name": "admin_cancel_orders", "arguments": {}},
        ),
        call("run_code", code="await admin_cancel_orders()"),
    ]
    model = ScriptedModel(attempts, report)
    async with runtime(model, *TOOLS, tools=["shop*", "run_code"], tool_search=True) as client:
        result = await client.run("agent", "Go.")

    assert [each.status for each in result.calls] == ["error"] * 5


@pytest.mark.kafka
async def test_a_tool_deployed_since_the_conversation_began_is_found(kafka):
    def model(seen):
        if not seen.turn:
            return call("search_tools", query="will it rain")
        return call("shop_weather") if seen.turn == 1 else report(seen)

    place = {"bus": kafka.url, "namespace": new_namespace()}
    agent = Agent("agent", model=ScriptedModel(model), tools=["shop*"], tool_search=True)
    async with Runtime([agent], TOOLS[:1], **place) as client:
        before = await client.run("agent", "Go.", conversation="c")
        async with Runtime([agent], TOOLS[2:3], service="late", **place):
            after = await client.run("agent", "Go.", conversation="c")

    assert "No tool matches" in before.calls[0].summary and before.calls[1].status == "error"
    assert "Forecasts rain" in after.calls[0].summary and after.output == "ok: shop_weather"
