import json

import pytest

from tests.providers.harness import QUESTION, bundle_for
from tests.support.vendors import Raw, ResponsesServer
from toolbus.wire.transcript import Usage

REASONING = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "abc"}
CALL = {"type": "function_call", "call_id": "c:1", "name": "stock", "arguments": '{ "sku":"A" }'}


@pytest.fixture
def vendor():
    return ResponsesServer


def said(text, **fields):
    content = [{"type": "output_text", "text": text}]
    return {"type": "message", "role": "assistant", "content": content, **fields}


def response(*output, status="completed", **fields):
    return Raw({"status": status, "output": list(output), **fields})


def incomplete(reason, *output):
    return response(*output, status="incomplete", incomplete_details={"reason": reason})


def failed(code):
    return response(status="failed", error={"code": code, "message": "It failed."})


async def test_nothing_is_stored_no_tool_is_strict_and_the_cache_key_holds(link):
    body = (await link.show()).body
    limited = (await link.show(QUESTION, QUESTION, max_output_tokens=100)).body

    assert body["store"] is False and body["tools"][0]["strict"] is False
    assert body["instructions"] == "Sell tea."
    assert body["prompt_cache_key"] == limited["prompt_cache_key"]
    assert (body.get("max_output_tokens"), limited["max_output_tokens"]) == (None, 100)


async def test_reasoning_and_unknown_parts_are_replayed_untouched(link):
    output = [
        REASONING,
        {"type": "from_the_future", "n": 10**30, "nothing": None},
        said("Looking.", phase="commentary"),
        said("Wait."),
        CALL | {"namespace": "shop"},
    ]
    reply = (await link.ask(response(*output))).reply

    seen = await link.go_on_from(reply)

    assert seen.body["input"][1:-1] == output
    assert reply.text == "Looking.\n\nWait."


async def test_reasoning_that_cannot_be_taken_back_is_not_replayed(link):
    output = [REASONING | {"encrypted_content": None}, said("Half"), REASONING, said("")]

    seen = await link.go_on_from((await link.ask(incomplete("max_output_tokens", *output))).reply)

    assert seen.body["input"][1:-1] == [said("Half")]


async def test_a_failed_result_names_its_status(link):
    reply = (await link.ask(response(CALL, CALL | {"arguments": '{"sku":"B"}'}))).reply

    seen = await link.show(QUESTION, reply, bundle_for(reply, "ok", "unknown"))

    outputs = [item["output"] for item in seen.body["input"][-2:]]
    assert outputs == ["result 0", "[call status: unknown]\nresult 1"]


async def test_calls_with_odd_ids_or_parsed_arguments_all_get_their_results(link):
    calls = [CALL | {"call_id": given, "arguments": {"sku": "A"}} for given in ("", None, "x" * 65)]

    seen = await link.go_on_from((await link.ask(response(*calls))).reply)

    assert [result.arguments for result in seen.results] == [{"sku": "A"}] * 3


async def test_a_call_that_the_limit_interrupted_is_cut_off(link):
    at_limit = incomplete("max_output_tokens", CALL, CALL | {"arguments": ""})
    marked = response(CALL, CALL | {"status": "incomplete"})

    for answer in (at_limit, marked):
        whole, cut = (await link.ask(answer)).reply.calls
        assert (whole.arguments, whole.problem) == ({"sku": "A"}, None)
        assert cut.arguments == {} and "cut off" in cut.problem


async def test_every_ending_has_a_meaning(link):
    refusal = said("") | {"content": [{"type": "refusal", "refusal": "No."}]}
    stops = [
        (response(said("Yes.")), "done"),
        (response(refusal), "refused"),
        (incomplete("max_output_tokens"), "truncated"),
        (incomplete("content_filter"), "refused"),
        (incomplete("steered"), "paused"),
        (failed("bio_policy"), "refused"),
        (failed("misalignment_policy_violation"), "refused"),
    ]
    failures = [
        (failed("server_error"), "provider_error", True),
        (failed("rate_limit_exceeded"), "rate_limited", True),
        (failed("context_length_exceeded"), "context_overflow", False),
        (failed("invalid_prompt"), "bad_request", False),
        (response(status="failed"), "provider_error", True),
        (response(status="queued"), "provider_error", True),
        (response(status="cancelled"), "bad_request", False),
        (incomplete("max_messages"), "bad_request", False),
        (incomplete("reasoning_deadline_exceeded"), "bad_request", False),
    ]

    for answer, stop in stops:
        assert (await link.ask(answer)).stop == stop, answer
    for answer, reason, retry in failures:
        failure = await link.failure(answer)
        assert (failure.reason, failure.retry) == (reason, retry), answer


async def test_usage_is_read_with_its_details(link):
    usage = {
        "input_tokens": 125,
        "input_tokens_details": {"cached_tokens": 100, "cache_write_tokens": 20},
        "output_tokens": 9,
        "output_tokens_details": {"reasoning_tokens": 4},
    }

    assert (await link.ask(response(usage=usage))).usage == Usage(
        input_tokens=125,
        output_tokens=9,
        cache_read_tokens=100,
        cache_write_tokens=20,
        reasoning_tokens=4,
    )


async def test_a_spent_quota_is_not_a_rate_limit(link):
    body = {"error": {"type": "insufficient_quota", "code": None, "message": "No credit."}}

    failure = await link.failure(Raw(body, 429, {"retry-after": "1"}))

    assert (failure.reason, failure.retry, failure.retry_after) == ("quota", False, None)


@pytest.mark.parametrize("nested", [False, True])
async def test_an_error_inside_a_stream_is_classified_by_its_code(connect, nested):
    link = await connect(ResponsesServer)
    opening = list(link.server.events(response(said("Looking.")).body))[:3]
    codes = {
        "server_error": ("provider_error", True),
        "server_is_overloaded": ("overloaded", True),
        "insufficient_quota": ("quota", False),
        "context_length_exceeded": ("context_overflow", False),
    }

    for code, expected in codes.items():
        error = {"code": code, "message": "It failed."}
        event = {"type": "error", **({"error": error} if nested else error)}
        failure = await link.failure(Raw([*opening, event]))
        assert (failure.reason, failure.retry) == expected
        assert "failed: It failed." in str(failure)


async def test_a_streamed_item_comes_from_its_own_event_when_it_has_one(connect):
    link = await connect(ResponsesServer)
    ending = response(REASONING | {"encrypted_content": "other"}, CALL).body
    events = [
        {"type": "response.output_item.done", "output_index": 0, "item": REASONING},
        {"type": "response.completed", "response": ending},
    ]

    assert json.loads((await link.ask(Raw(events))).reply.raw) == [REASONING, CALL]
