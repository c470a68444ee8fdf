"""The stand-ins refuse what the vendors refuse, or the tests that rely on them prove nothing."""

import aiohttp
import pytest

from tests.support.vendors import AnthropicServer, ResponsesServer, Result, Say
from tests.support.vendors.rules import seal


async def post(server, body, key=None):
    headers = {"Authorization": f"Bearer {server.key if key is None else key}".strip()}
    async with (
        aiohttp.ClientSession(headers=headers if key != "" else {}) as http,
        http.post(server.url + server.path, json=body) as response,
    ):
        return response.status, await response.json()


def messages(*contents, **fields):
    turns = [{"role": role, "content": content} for role, content in contents]
    return {"model": "m", "max_tokens": 9, "messages": turns, **fields}


def use(call_id, **fields):
    return {"type": "tool_use", "id": call_id, "name": "stock", "input": {}, **fields}


def result(call_id, **fields):
    return {"type": "tool_result", "tool_use_id": call_id, "content": "7", **fields}


def items(*given, **fields):
    return {"model": "m", "store": False, "input": [ASKED, *given], **fields}


def call(call_id, **fields):
    return {"type": "function_call", "call_id": call_id, "name": "s", "arguments": "{}", **fields}


def output(call_id):
    return {"type": "function_call_output", "call_id": call_id, "output": "7"}


def function(name="stock", **schema):
    return [{"type": "function", "name": name, "parameters": {"type": "object", **schema}}]


ASK = ("user", "Tea?")
ASKED = {"role": "user", "content": "Tea?"}
TEXT = {"type": "text", "text": "And?"}
ONE, TWO = ("assistant", [use("a")]), ("assistant", [use("a"), use("b")])
A, B = ("user", [result("a")]), ("user", [result("b")])
THINKING = {"type": "thinking", "thinking": "Hm.", "signature": seal("Hm.")}
REASONING = {"type": "reasoning", "id": "rs_1", "encrypted_content": seal("rs_1")}

BAD_MESSAGES = {
    "no result": (messages(ASK, ONE), "without `tool_result`"),
    "no call": (messages(A), "unexpected `tool_use_id`"),
    "two results": (messages(ASK, ONE, ("user", [result("a")] * 2)), "unexpected"),
    "split": (messages(ASK, TWO, A, B), "immediately after: b"),
    "late": (messages(ASK, ONE, ASK, A), "immediately after: a"),
    "text first": (messages(ASK, ONE, ("user", [TEXT, result("a")])), "must come first"),
    "repeated id": (messages(ASK, ONE, A, ONE, A), "must be unique"),
    "bad id": (messages(ASK, ("assistant", [use("a:0")])), "tool_use.id"),
    "bad called name": (messages(ASK, ("assistant", [use("a", name="a.b")]), A), "tool_use.name"),
    "bad input": (messages(ASK, ("assistant", [use("a", input="{")]), A), "not a dictionary"),
    "empty message": (messages(ASK, ("assistant", []), ASK), "non-empty"),
    "empty text": (messages(("user", [TEXT, TEXT | {"text": ""}])), "must be non-empty"),
    "blank text": (messages(("user", " ")), "non-whitespace"),
    "empty error": (
        messages(ASK, ONE, ("user", [result("a", content="", is_error=True)])),
        "cannot be empty",
    ),
    "edited thinking": (
        messages(ASK, ("assistant", [THINKING | {"thinking": "Ha."}, TEXT]), ASK),
        "Invalid `signature`",
    ),
    "only thinking": (messages(ASK, ("assistant", [THINKING]), ASK), "final block"),
    "bad tool name": (messages(ASK, tools=[{"name": "a.b", "input_schema": {}}]), "custom.name"),
    "root oneOf": (
        messages(ASK, tools=[{"name": "a", "input_schema": {"oneOf": []}}]),
        "top level",
    ),
    "no limit": (messages(ASK, max_tokens=0), "max_tokens"),
    "surrogate": (messages(("user", "\ud800")), "not valid JSON"),
}
BAD_RESPONSES = {
    "no result": (items(call("a")), "No tool output"),
    "no call": (items(output("a")), "No tool call"),
    "two results": (items(call("a"), output("a"), output("a")), "No tool call"),
    "split": (items(call("a"), call("b"), output("a"), ASKED, output("b")), "function call b"),
    "text first": (items(call("a"), ASKED, output("a")), "No tool output"),
    "repeated id": (items(call("a"), output("a"), call("a"), output("a")), "Duplicate"),
    "empty id": (items(call(""), output("")), "call_id"),
    "long id": (items(call("a" * 65), output("a" * 65)), "call_id"),
    "bad called name": (items(call("a", name="a.b"), output("a")), "input.name"),
    "bad arguments": (items(call("a", arguments="{"), output("a")), "not valid JSON"),
    "empty message": (items({"role": "assistant", "content": ""}, ASKED), "empty message"),
    "only reasoning": (items(REASONING, ASKED), "required following item"),
    "edited reasoning": (items(REASONING | {"id": "rs_2"}, call("a"), output("a")), "encrypted"),
    "bad tool name": (items(tools=function("a.b", properties={})), "tools.name"),
    "root oneOf": (items(tools=function(properties={}, oneOf=[])), "top level"),
    "no properties": (items(tools=function()), "missing properties"),
    "no items": (items(tools=function(properties={"a": {"type": "array"}})), "missing items"),
}


@pytest.mark.parametrize(
    ("vendor", "body", "reason"),
    [
        pytest.param(vendor, *case, id=f"{vendor.__name__}: {name}")
        for vendor, cases in [(AnthropicServer, BAD_MESSAGES), (ResponsesServer, BAD_RESPONSES)]
        for name, case in cases.items()
    ],
)
async def test_a_bad_request_is_refused_in_the_vendors_shape(vendor, body, reason):
    async with vendor(lambda seen: Say("Fine.")) as server:
        status, answer = await post(server, body)

    assert (status, answer["error"]["type"]) == (400, "invalid_request_error")
    assert reason in answer["error"]["message"]
    assert (server.requests, server.rejected) == ([], [answer["error"]["message"]])


@pytest.fixture(params=[AnthropicServer, ResponsesServer])
def vendor(request):
    return request.param


def valid(vendor, text="Tea?"):
    if vendor is AnthropicServer:
        return messages(("user", text))
    return items() | {"input": text}


@pytest.mark.parametrize(("key", "status"), [(None, 200), ("", 401), ("wrong", 401)])
async def test_only_the_right_key_is_let_in(vendor, key, status):
    async with vendor(lambda seen: Say("Fine.")) as server:
        assert (await post(server, valid(vendor), key))[0] == status


@pytest.mark.filterwarnings("ignore:Sending a large body")
@pytest.mark.parametrize(("mebibytes", "status"), [(31, 200), (32, 413)])
async def test_a_body_may_hold_32_mebibytes(vendor, mebibytes, status):
    async with vendor(lambda seen: Say("Fine.")) as server:
        assert (await post(server, valid(vendor, "x" * mebibytes * 2**20)))[0] == status


def test_turns_and_results_count_from_the_last_user_text():
    first_run = [ASK, ONE, A, ("assistant", "Yes."), ("user", "More?")]
    failed = ("user", [result("c", is_error=True)])
    second_run = [("assistant", [use("b")]), B, ("assistant", [use("c", input={"n": 1})]), failed]

    seen = AnthropicServer(None).read(messages(*first_run, *second_run))

    assert (seen.user_texts, seen.turn, len(seen.all_results)) == (["Tea?", "More?"], 2, 3)
    assert seen.results == [Result("stock", {"n": 1}, "7", True)]


async def test_a_mistake_in_the_script_fails_the_test(vendor):
    with pytest.raises(IndexError):
        async with vendor(lambda seen: seen.results[0]) as server:
            status, _ = await post(server, valid(vendor))

    assert status == 500
