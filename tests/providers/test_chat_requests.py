"""What OpenAI and each compatible server is sent."""

import base64
import json

import pytest

from tests.providers.harness import QUESTION, STOCK, bundle_for
from tests.support.vendors import ChatServer, Raw, Say
from toolbus.providers import Prompt, load_provider
from toolbus.providers.openai_chat.request import build_request
from toolbus.wire.agents import ModelSpec, ToolChoice
from toolbus.wire.ids import portable_name
from toolbus.wire.transcript import Attachment, Bundle, ModelCall, Prefix, Reply, UserMessage

# These only pick a dialect: nothing is sent to them.
OPENAI = ("https://api.openai.com/v1", "gpt-5.4")
LOCAL = ("http://127.0.0.1:8000/v1", "qwen3")
MISTRAL = ("https://api.mistral.ai/v1", "mistral-small-latest")
DEEPSEEK = ("https://api.deepseek.com", "deepseek-chat")
OPENROUTER = ("https://openrouter.ai/api/v1", "anthropic/claude-haiku-5-5")

TOOLS = (STOCK.model_copy(update={"name": "shop.order"}), STOCK)
ORDER = portable_name("shop.order")
DATA = base64.b64encode(b"leaves").decode()
IMAGE = Attachment(media_type="image/png", data=DATA)
PDF = Attachment(media_type="application/pdf", data=DATA, name="menu.pdf")
FOREIGN = Reply(model="scripted:test", calls=[ModelCall(provider_id="t" * 46, name="stock")] * 2)


@pytest.fixture
def vendor():
    return ChatServer


def body_for(server, *transcript, tools=TOOLS, spec=None, **options):
    url, name = server
    model = ModelSpec(name=f"openai-chat:{name}", **spec or {})
    prefix = Prefix(agent="shop", instructions="Sell tea.", tools=tools)
    return build_request(Prompt(model, prefix, transcript or [QUESTION], **options), url)


def named(name):
    return {"type": "function", "function": {"name": name}}


@pytest.mark.parametrize(
    ("server", "fields"),
    [
        (OPENAI, {"stream_options", "max_completion_tokens", "prompt_cache_key"}),
        (LOCAL, {"stream_options", "max_tokens"}),
        (MISTRAL, {"max_tokens"}),
        (OPENROUTER, {"stream_options", "max_tokens", "cache_control"}),
    ],
)
def test_a_server_gets_only_the_fields_it_takes(server, fields):
    body = body_for(server, max_output_tokens=99)

    assert body.keys() == {"model", "stream", "tools", "messages"} | fields


@pytest.mark.parametrize(
    ("mode", "among", "at_openai", "elsewhere", "offered"),
    [
        ("auto", None, None, None, [ORDER, "stock"]),
        ("none", None, "none", "none", [ORDER, "stock"]),
        ("required", None, "required", "required", [ORDER, "stock"]),
        ("required", ["shop.order"], named(ORDER), "required", [ORDER]),
        (
            "auto",
            ["stock"],
            {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [named("stock")]}},
            None,
            ["stock"],
        ),
    ],
)
def test_a_choice_takes_a_form_that_is_honoured(mode, among, at_openai, elsewhere, offered):
    choice = ToolChoice(mode=mode, among=among)

    own, other = (body_for(server, tool_choice=choice) for server in (OPENAI, LOCAL))

    assert (own.get("tool_choice"), other.get("tool_choice")) == (at_openai, elsewhere)
    assert ChatServer(None).read(own).tools == [ORDER, "stock"]
    assert ChatServer(None).read(other).tools == offered


async def test_settings_about_tools_are_sent_only_with_tools(link):
    settings = {"parallel_calls": False, "strict": True, "tool_choice": ToolChoice(mode="none")}

    body, bare = [(await link.show(tools=tools, **settings)).body for tools in (TOOLS, ())]

    assert body["parallel_tool_calls"] is False and body["tools"][0]["function"]["strict"]
    assert not bare.keys() & {"parallel_tool_calls", "tool_choice"}


@pytest.mark.parametrize(
    ("server", "tools", "kind", "in_words"),
    [
        (OPENAI, TOOLS, "json_schema", False),
        (LOCAL, (), "json_schema", True),
        (LOCAL, TOOLS, None, True),
        (DEEPSEEK, (), "json_object", True),
    ],
)
def test_an_output_schema_never_keeps_tools_from_being_called(server, tools, kind, in_words):
    body = body_for(server, tools=tools, output_schema=STOCK.input_schema)

    assert body.get("response_format", {}).get("type") == kind
    assert ('"sku"' in body["messages"][0]["content"]) == in_words


def test_a_models_own_tools_and_options_have_the_last_word():
    theirs = [{"type": "browser_search"}, {"type": "custom", "custom": {"name": "stock"}}]

    body = body_for(LOCAL, spec={"tools": theirs, "options": {"stream_options": None, "seed": 1}})

    assert body["tools"][1:] == theirs and body["tools"][0]["function"]["name"] == ORDER
    assert body["seed"] == 1 and "stream_options" not in body


def test_a_foreign_history_meets_each_servers_rules():
    transcript = (QUESTION, FOREIGN, bundle_for(FOREIGN), QUESTION)

    openai, local, mistral, deepseek = (
        body_for(server, *transcript) for server in (OPENAI, LOCAL, MISTRAL, DEEPSEEK)
    )

    for body in (openai, mistral):
        assert len(ChatServer(None).read(body).all_results) == 2
    assert local["messages"][3]["tool_call_id"] == FOREIGN.calls[0].provider_id
    assert [len(call["id"]) for call in mistral["messages"][2]["tool_calls"]] == [9, 9]
    assert [message["role"] for message in mistral["messages"][-3:]] == [
        "tool",
        "assistant",
        "user",
    ]
    assert deepseek["messages"][2]["reasoning_content"] == ""
    assert "reasoning_content" not in local["messages"][2]


async def test_the_attachments_of_results_follow_all_the_results(link):
    first, second = bundle_for(FOREIGN).results
    bundle = Bundle(results=[first.model_copy(update={"attachments": (IMAGE, PDF)}), second])

    seen = await link.show(UserMessage(text="This?", attachments=[IMAGE]), FOREIGN, bundle)

    assert [message["role"] for message in seen.body["messages"][-3:]] == ["tool", "tool", "user"]
    assert seen.attachments == [("image/png", b"leaves")]
    assert seen.results[0].attachments == [("image/png", b"leaves"), ("application/pdf", b"leaves")]


def test_a_document_that_the_server_cannot_take_becomes_a_note():
    notes = Attachment(media_type="text/plain", data=DATA)

    body = body_for(LOCAL, UserMessage(text="These?", attachments=[PDF, notes]))

    note, inlined, _ = (part["text"] for part in body["messages"][1]["content"])
    assert "menu.pdf" in note and "leaves" in inlined and DATA not in json.dumps(body)


async def test_a_model_that_refuses_tools_here_is_pointed_to_responses(link):
    error = await link.failure(Say("Hello."), spec={"name": "openai-chat:gpt-6.1-sol"})

    assert error.reason == "bad_request" and "openai: prefix" in str(error)


async def test_a_refused_forced_choice_is_named(link):
    refusal = Raw({"error": {"message": "This model does not support this tool_choice"}}, 400)

    error = await link.failure(refusal, tool_choice=ToolChoice(mode="required"))

    assert error.reason == "forced_choice_refused"


async def test_a_base_url_may_hold_a_query_and_a_model_its_headers(link):
    spec = {"base_url": f"{link.server.base_url}?api-version=1", "key_variable": "OPENAI_API_KEY"}
    link.provider = await load_provider(ModelSpec(name=link.server.model, **spec))
    try:
        await link.show(spec=spec | {"headers": {"X-Team": "tea"}})
    finally:
        await link.provider.close()

    assert link.server.headers[0]["X-Team"] == "tea"
