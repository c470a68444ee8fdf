"""How the answers of OpenAI and compatible servers are read, and sent back."""

import json

import pytest

from tests.support.vendors import ChatServer, Raw


@pytest.fixture
def vendor():
    return ChatServer


@pytest.fixture
async def streaming(connect):
    return await connect(ChatServer)


def answer(finish="stop", usage=None, **message):
    choice = {"message": {"role": "assistant", **message}, "finish_reason": finish}
    return Raw({"choices": [choice], "usage": usage})


def chunks(*deltas, finish="tool_calls"):
    ending = {"choices": [{"delta": {}, "finish_reason": finish}]}
    return Raw([*({"choices": [{"delta": delta}]} for delta in deltas), ending])


def call(arguments, name="stock", **fields):
    return {"function": {"name": name, "arguments": arguments}, **fields}


def more(arguments, **fields):
    return call(arguments, None, **fields)


A, B = '{"sku": "A"}', '{"sku": "B"}'
TWO_CALLS = {
    "index 0": [call(A, id="a", index=0), call("", id="b", index=0), more(B, index=0)],
    "no index": [call(A[:4], id="a"), more(A[4:]), call(B, id="b")],
    "no id": [call(A, index=0), call(B, index=1)],
    "neither": [call(A), call(""), more(B)],
    "same id": [call(A, id="a", index=0), call(B, id="a", index=1)],
    "same id and index": [call(A, id="a", index=0), call(B, id="a", index=0)],
    "empty id later": [call("", id="a", index=0), more(A, id="", index=0), call(B, id="b")],
    "interleaved": [call("", index=0), call("", index=1), more(A, index=0), more(B, index=1)],
    "interleaved by id": [call("", id="a"), call("", id="b"), more(A, id="a"), more(B, id="b")],
    "name repeated": [call(text, id="a") for text in ("", A[:4], A[4:], "")] + [call(B, id="b")],
    "objects": [call({"sku": "A"}, id="a"), call("", id="b"), more({"sku": "B"})],
}


@pytest.mark.parametrize("fragments", TWO_CALLS.values(), ids=TWO_CALLS)
async def test_streamed_calls_are_told_apart(streaming, fragments):
    reply = (await streaming.ask(chunks(*({"tool_calls": [each]} for each in fragments)))).reply

    seen = await streaming.go_on_from(reply)

    expected = [("stock", {"sku": "A"}), ("stock", {"sku": "B"})]
    assert [(each.name, each.arguments) for each in reply.calls] == expected
    assert [(result.name, result.arguments) for result in seen.results] == expected


async def test_opaque_state_in_fragments_goes_back_whole(streaming):
    text, sealed = {"type": "reasoning.text", "index": 0}, {"type": "reasoning.encrypted"}
    extra = {"google": {"thought_signature": "s"}}
    deltas = [
        {"reasoning_content": "Hm", "channel": "analysis", "reasoning_details": [text]},
        {"reasoning_content": "m.", "reasoning_details": [text | {"text": "Hm"}], "new": {"a": 1}},
        {"reasoning_content": None, "reasoning_details": [text | {"text": "m."}], "new": {"b": 2}},
        {"reasoning_details": [text | {"signature": "s"}, sealed | {"data": "x"}]},
        {"reasoning_details": [sealed | {"data": "y"}], "tool_calls": [call("", id="a", index=0)]},
        {"tool_calls": [more(A, index=0, extra_content=extra)]},
    ]
    reply = (await streaming.ask(chunks(*deltas))).reply

    assert (await streaming.go_on_from(reply)).body["messages"][2] == {
        "role": "assistant",
        "content": None,
        "reasoning_content": "Hmm.",
        "reasoning_details": [
            text | {"text": "Hmm.", "signature": "s"},
            sealed | {"data": "x"},
            sealed | {"data": "y"},
        ],
        "new": {"a": 1, "b": 2},
        "tool_calls": [call(A, id="a", type="function", extra_content=extra)],
    }


async def test_only_the_answer_is_heard_and_in_whole_characters(streaming):
    def thinking(text):
        return {"type": "thinking", "thinking": [{"type": "text", "text": text}]}

    contents = ["", [thinking("Hm")], [thinking("m.")], "Tea \ud83c", "\udf75", " \ud83c"]
    heard = []

    answered = chunks(*({"content": each} for each in contents), finish="stop")
    reply = (await streaming.ask(answered, on_text=heard.append)).reply

    assert b"".join(piece.encode() for piece in heard).decode() == reply.text == "Tea 🍵 \ufffd"
    assert json.loads(reply.raw)["content"][0] == thinking("Hmm.")


async def test_empty_reasoning_is_still_sent_back(link):
    reply = (await link.ask(answer(reasoning_content="", tool_calls=[call(A)]))).reply

    assert (await link.go_on_from(reply)).body["messages"][2]["reasoning_content"] == ""


@pytest.mark.parametrize(("finish", "last"), [("length", ""), ("length", B), ("stop", B[:5])])
async def test_a_call_that_may_be_cut_off_is_not_run(link, finish, last):
    reply = (await link.ask(answer(finish, tool_calls=[call(A), call(last)]))).reply

    assert reply.calls[0].problem is None and "cut off" in reply.calls[1].problem
    assert [r.arguments for r in (await link.go_on_from(reply)).results] == [{"sku": "A"}, {}]


async def test_legacy_and_custom_calls_are_read_and_sent_back(connect):
    link = await connect(ChatServer, stream=False)
    legacy = answer("function_call", function_call=call(A)["function"])
    custom = {"id": "a", "type": "custom", "custom": {"name": "stock", "input": "A"}}

    for given, arguments in [(legacy, {"sku": "A"}), (answer(tool_calls=[custom]), {"input": "A"})]:
        reply = (await link.ask(given)).reply

        [result] = (await link.go_on_from(reply)).results
        assert reply.calls[0].arguments == result.arguments == arguments


async def test_every_finish_reason_has_an_outcome(link):
    stops = {"stop": "done", "eos": "done", "length": "truncated", "content_filter": "refused"}
    failures = {
        "model_length": ("context_overflow", False),
        "insufficient_system_resource": ("overloaded", True),
        "error": ("provider_error", True),
        "novel": ("bad_request", False),
    }
    for finish, stop in stops.items():
        assert (await link.ask(answer(finish, content="So"))).stop == stop
    for finish, outcome in failures.items():
        error = await link.failure(answer(finish, content="So"))
        assert (error.reason, error.retry) == outcome


async def test_a_refusal_is_the_text_and_the_conversation_goes_on(link):
    completion = await link.ask(answer(content=None, refusal="I cannot."))

    assert (completion.stop, completion.reply.text) == ("refused", "I cannot.")
    assert (await link.go_on_from(completion.reply)).body["messages"][2]["content"] == "I cannot."


def reasoned(tokens):
    return {"completion_tokens_details": {"reasoning_tokens": tokens}}


@pytest.mark.parametrize(
    ("fields", "counts"),
    [
        ({"total_tokens": 120} | reasoned(5), (20, 5, 0, 0)),
        ({"total_tokens": 150} | reasoned(30), (50, 30, 0, 0)),
        ({"prompt_tokens_details": {"cached_tokens": 64, "cache_write_tokens": 8}}, (20, 0, 64, 8)),
        ({"prompt_cache_hit_tokens": 64, "prompt_tokens_details": None}, (20, 0, 64, 0)),
    ],
)
async def test_tokens_are_counted_once(link, fields, counts):
    given = {"prompt_tokens": 100, "completion_tokens": 20} | fields

    used = (await link.ask(answer(content="Yes.", usage=given))).usage

    cache = (used.cache_read_tokens, used.cache_write_tokens)
    assert (used.input_tokens, used.output_tokens, used.reasoning_tokens, *cache) == (100, *counts)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ({"message": "This model's maximum context length is 8192 tokens."}, "context_overflow"),
        ({"error": {"message": "request exceeds the available context size"}}, "context_overflow"),
        ({"error": "Incorrect API key provided"}, "auth"),
        ([{"error": {"message": "Please pass a valid API key"}}], "auth"),
        ({"message": "Invalid model: tea"}, "model_not_found"),
        ({"detail": [{"msg": "Extra inputs are not permitted"}]}, "bad_request"),
    ],
)
async def test_errors_without_codes_are_known_by_their_words(link, body, reason):
    assert (await link.failure(Raw(json.dumps(body), 400))).reason == reason


async def test_an_error_after_a_200_is_classed_by_its_own_code(link):
    for code, reason in {429: "rate_limited", 402: "quota", None: "provider_error"}.items():
        error = {"error": {"code": code, "message": "Upstream failed"}}
        for body in (error, {"choices": [error | {"finish_reason": "error"}]}):
            failure = await link.failure(Raw([body] if link.stream else body))

            assert failure.reason == reason and "Upstream failed" in str(failure)
