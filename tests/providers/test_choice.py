"""Tool choice, the switch for parallel calls, and the vendor's own tools, in two APIs' terms."""

import pytest

from tests.providers.harness import QUESTION, STOCK, bundle_for
from tests.support.vendors import AnthropicServer, Raw, ResponsesServer
from toolbus.wire.agents import ToolChoice

TOOLS = (STOCK.model_copy(update={"name": "order"}), STOCK)
NAMED = {"type": "function", "name": "stock"}


@pytest.mark.parametrize(
    ("mode", "among", "at_anthropic", "at_openai"),
    [
        ("auto", None, None, None),
        ("none", None, {"type": "none"}, "none"),
        ("required", None, {"type": "any"}, "required"),
        ("required", ["stock"], {"type": "tool", "name": "stock"}, NAMED),
        ("auto", ["stock"], None, {"type": "allowed_tools", "mode": "auto", "tools": [NAMED]}),
    ],
)
async def test_a_choice_leaves_the_tool_list_alone(connect, mode, among, at_anthropic, at_openai):
    options = {"tools": TOOLS, "tool_choice": ToolChoice(mode=mode, among=among)}

    anthropic = await (await connect(AnthropicServer)).show(**options)
    openai = await (await connect(ResponsesServer)).show(**options)

    assert anthropic.body.get("tool_choice") == at_anthropic
    assert openai.body.get("tool_choice") == at_openai
    assert anthropic.tools == openai.tools == ["order", "stock"]


async def test_parallel_calls_can_be_switched_off(connect):
    anthropic = await (await connect(AnthropicServer)).show(parallel_calls=False)
    openai = await (await connect(ResponsesServer)).show(parallel_calls=False)

    assert anthropic.body["tool_choice"] == {"type": "auto", "disable_parallel_tool_use": True}
    assert openai.body["parallel_tool_calls"] is False


async def test_a_model_that_cannot_be_forced_says_what_to_use_instead(connect):
    link = await connect(AnthropicServer)
    said = 'tool_choice: type "tool" and "any" are not supported for this model.'
    refusal = Raw(link.server.error(400, said), 400)

    error = await link.failure(refusal, tool_choice=ToolChoice(mode="required"))

    assert (error.reason, error.retry) == ("forced_choice_refused", False)
    assert "output=" in str(error)


async def test_a_server_call_beside_ours_is_kept_and_only_ours_is_answered(connect, stream):
    link = await connect(AnthropicServer, stream)
    search = {"type": "web_search_20250305", "name": "web_search"}
    blocks = [
        {
            "type": "server_tool_use",
            "id": "srvtoolu_1",
            "name": "web_search",
            "input": {"q": "tea"},
        },
        {"type": "tool_use", "id": "toolu_1", "name": "stock", "input": {}},
    ]
    answer = Raw({"content": blocks, "stop_reason": "tool_use", "usage": {}})
    reply = (await link.ask(answer, spec={"tools": [search]})).reply

    body = (await link.show(QUESTION, reply, bundle_for(reply), spec={"tools": [search]})).body

    assert search.items() <= body["tools"][-1].items()
    assert body["messages"][1]["content"] == blocks
    assert [block["tool_use_id"] for block in body["messages"][2]["content"]] == ["toolu_1"]
