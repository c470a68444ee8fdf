import pytest

from tests.providers.harness import QUESTION
from tests.support.vendors import AnthropicServer, Raw
from toolbus.providers.anthropic_messages.request import build_request
from toolbus.wire.transcript import Reply, Usage, UserMessage

TEXT = {"type": "text", "text": "Looking."}
THINKING = {"type": "thinking", "thinking": "", "signature": "abc"}
CALL = {"type": "tool_use", "id": "toolu_1", "name": "stock", "input": {"sku": "A"}}


@pytest.fixture
def vendor():
    return AnthropicServer


def message(*content, stop="end_turn", **fields):
    return Raw({"role": "assistant", "content": list(content), "stop_reason": stop, **fields})


def error(kind, text="It failed.", **fields):
    return {"type": "error", "error": {"type": kind, "message": text, **fields}}


async def test_the_prefix_and_the_conversation_are_each_marked_for_caching(link):
    mark = {"type": "ephemeral"}

    body = (await link.show()).body
    bare = (await link.show(instructions="", max_output_tokens=64_000)).body

    assert body["cache_control"] == bare["tools"][-1]["cache_control"] == mark
    assert body["system"] == [{"type": "text", "text": "Sell tea.", "cache_control": mark}]
    assert (body["max_tokens"], bare["max_tokens"]) == (16_384, 64_000)


async def test_thinking_and_unknown_parts_are_replayed_untouched(link):
    content = [
        THINKING,
        {"type": "redacted_thinking", "data": "xyz"},
        {"type": "server_tool_use", "id": "srvtoolu_1", "name": "search", "input": {"q": "tea"}},
        {"type": "from_the_future", "n": 10**30, "nothing": None},
        TEXT,
        CALL | {"caller": {"type": "direct"}},
    ]
    reply = (await link.ask(message(*content, stop="tool_use"))).reply

    seen = await link.go_on_from(reply)

    assert seen.body["messages"][1] == {"role": "assistant", "content": content}
    assert (reply.text, len(reply.calls)) == ("Looking.", 1)


async def test_empty_text_and_unfinished_thinking_are_not_replayed(link):
    empty, blank = TEXT | {"text": ""}, TEXT | {"text": "\n\n"}
    unsigned = THINKING | {"signature": ""}
    answer = message(blank, THINKING, empty, TEXT, blank, unsigned, stop="max_tokens")

    seen = await link.go_on_from((await link.ask(answer)).reply)

    assert seen.body["messages"][1]["content"] == [blank, THINKING, TEXT]


async def test_calls_without_usable_ids_all_get_their_results(link):
    calls = [CALL | {"id": given} for given in ("", None, "a:0", "same")]
    calls.append(CALL | {"id": "same", "input": {"sku": "B"}})

    seen = await link.go_on_from((await link.ask(message(*calls))).reply)

    assert [result.content for result in seen.results] == [f"result {n}" for n in range(5)]


async def test_arguments_that_look_whole_at_the_token_limit_are_cut_off(link):
    completion = await link.ask(message(CALL, CALL | {"id": "toolu_2"}, stop="max_tokens"))

    whole, cut = completion.reply.calls
    assert (whole.arguments, whole.problem) == ({"sku": "A"}, None)
    assert cut.arguments == {} and "cut off" in cut.problem


async def test_a_paused_turn_is_sent_back_and_joined_with_its_sequel(link):
    paused = (await link.ask(message(THINKING, TEXT, stop="pause_turn"))).reply
    sequel = (await link.ask(message(TEXT), QUESTION, paused)).reply

    seen = await link.show(QUESTION, paused, sequel, QUESTION)

    assert link.server.requests[1]["messages"][-1]["content"] == [THINKING, TEXT]
    assert seen.body["messages"][1]["content"] == [THINKING, TEXT, TEXT]


async def test_every_stop_reason_has_a_meaning(link):
    stops = {
        "end_turn": "done",
        "stop_sequence": "done",
        "tool_use": "done",
        "pause_turn": "paused",
        "compaction": "paused",
        "max_tokens": "truncated",
        "refusal": "refused",
    }
    failures = {
        "model_context_window_exceeded": ("context_overflow", False),
        "schema_enforcement_failed": ("provider_error", True),
        "server_timeout": ("provider_error", True),
        None: ("provider_error", True),
        "from_the_future": ("bad_request", False),
    }

    for reason, stop in stops.items():
        assert (await link.ask(message(TEXT, stop=reason))).stop == stop
    for reason, expected in failures.items():
        failure = await link.failure(message(TEXT, stop=reason))
        assert (failure.reason, failure.retry) == expected


async def test_input_tokens_include_the_cached_ones(link):
    usage = {
        "input_tokens": 5,
        "cache_read_input_tokens": 100,
        "cache_creation_input_tokens": 20,
        "output_tokens": 9,
        "output_tokens_details": {"thinking_tokens": 4},
    }

    assert (await link.ask(message(TEXT, usage=usage))).usage == Usage(
        input_tokens=125,
        output_tokens=9,
        cache_read_tokens=100,
        cache_write_tokens=20,
        reasoning_tokens=4,
    )


async def test_an_errors_body_can_say_more_than_its_status(link):
    spent = {"error_code": "enforced_spend_limit_reached"}
    cases = [
        (429, error("rate_limit_error", details=spent), "quota"),
        (400, error("invalid_request_error", "Your credit balance is too low."), "quota"),
        (400, error("invalid_request_error", "prompt is too long: 9 > 8"), "context_overflow"),
    ]

    for status, body, reason in cases:
        failure = await link.failure(Raw(body, status))
        assert (failure.reason, failure.retry) == (reason, False)


async def test_an_error_inside_a_stream_is_classified_by_its_type(connect):
    link = await connect(AnthropicServer)
    opening = list(link.server.events(message(TEXT).body))[:4]
    kinds = {
        "overloaded_error": ("overloaded", True),
        "rate_limit_error": ("rate_limited", True),
        "api_error": ("provider_error", True),
        "invalid_request_error": ("bad_request", False),
    }

    for kind, expected in kinds.items():
        failure = await link.failure(Raw([*opening, error(kind)]))
        assert (failure.reason, failure.retry) == expected
        assert "failed: It failed." in str(failure)


async def test_streamed_calls_that_share_an_index_stay_apart(connect):
    link = await connect(AnthropicServer)
    events = link.server.events(message(CALL, CALL | {"input": {"sku": "B"}}).body)

    reply = (await link.ask(Raw([event | {"index": 0} for event in events]))).reply

    assert [call.arguments for call in reply.calls] == [{"sku": "A"}, {"sku": "B"}]


async def test_a_character_split_between_two_deltas_is_whole_again(connect):
    link = await connect(AnthropicServer)

    reply = (await link.ask(message(TEXT | {"text": "tea \ud83c\udf75"}))).reply

    assert reply.text == "tea 🍵"


async def test_a_clouds_cache_mark_does_not_stay_on_an_earlier_entry(connect):
    link = await connect(AnthropicServer)
    later = (Reply(model="scripted:test", text="Yes."), UserMessage(text="Green?"))
    build_request(link.prompt(QUESTION), in_cloud=True)
    body = build_request(link.prompt(QUESTION, *later), in_cloud=True)

    marked = [b["text"] for m in body["messages"] for b in m["content"] if "cache_control" in b]
    assert marked == ["Green?"]
