"""What every adapter does with a conversation, streamed or not."""

import json

import pytest

from tests.providers.harness import QUESTION, STOCK, bundle_for
from tests.support.vendors import VENDORS, Result, Say
from toolbus import tool
from toolbus.wire.ids import portable_name
from toolbus.wire.transcript import ModelCall, Reply, UserMessage


def history(body):
    return body.get("messages") or body.get("contents") or body["input"]


def scripted(*calls, text=""):
    return Reply(model="scripted:test", text=text, calls=calls)


async def test_a_text_answer_comes_back_with_its_usage(link):
    completion = await link.ask(Say("Ja, 绿茶 🍵 is in stock."))

    assert completion.reply.text == "Ja, 绿茶 🍵 is in stock."
    assert (completion.reply.model, completion.stop) == (link.server.model, "done")
    assert completion.usage.input_tokens > 1 and completion.usage.output_tokens > 1
    [body] = link.server.requests
    assert link.server.read(body).model == link.server.model.partition(":")[2]


async def test_only_a_streamed_text_is_heard_in_pieces(link):
    heard = []

    await link.ask(Say("Ja, 绿茶 🍵 is in stock."), on_text=heard.append)

    assert "".join(heard) == ("Ja, 绿茶 🍵 is in stock." if link.stream else "")
    assert len(heard) != 1


async def test_results_return_together_in_order_and_flagged(link):
    statuses = ("ok", "error", "timeout", "denied", "cancelled", "unknown")
    calls = [("stock", {"sku": status}) for status in statuses]
    reply = (await link.ask(Say("Looking.", calls))).reply

    seen = await link.show(QUESTION, reply, bundle_for(reply, *statuses))

    assert [(call.name, call.arguments) for call in reply.calls] == calls
    assert seen.turn == 1
    assert seen.results == [
        Result("stock", {"sku": status}, f"result {n}", status != "ok")
        for n, status in enumerate(statuses)
    ]


async def test_messages_after_an_interrupted_run_follow_its_results(link):
    reply = (await link.ask(Say(calls=[("stock", {})]))).reply
    later = [UserMessage(text="Stop."), UserMessage(text="Any coffee?")]

    seen = await link.show(QUESTION, reply, bundle_for(reply, "cancelled"), *later)

    assert seen.user_texts == [QUESTION.text, "Stop.", "Any coffee?"]
    assert (seen.turn, seen.results, len(seen.all_results)) == (0, [], 1)


async def test_the_model_sees_portable_names_and_its_own_word_is_kept(link):
    name = portable_name("shop.stock")
    tools = [STOCK.model_copy(update={"name": "shop.stock"})]

    completion = await link.ask(lambda seen: Say(calls=[(seen.tools[0], {})]), tools=tools)

    assert completion.reply.calls[0].name == name != "shop.stock"


@pytest.mark.parametrize("name", ["no such.tool!", "", "x" * 300, "tea\ud800"], ids=ascii)
async def test_an_invented_name_does_not_break_the_conversation(link, name):
    reply = (await link.ask(Say(calls=[(name, {})]))).reply

    seen = await link.go_on_from(reply)

    assert reply.calls[0].name == name.replace("\ud800", "\ufffd")
    assert seen.results[0].name == portable_name(reply.calls[0].name)


BAD_ARGUMENTS = {
    "cut off": ('{"sku": "TE', "cut off"),
    "invalid": ("{'sku': 1}", "not valid JSON"),
    "two values": ("{}{}", "not valid JSON"),
    "array": ("[1]", "not a JSON object"),
    "null": ("null", "not a JSON object"),
    "string": ('"{}"', "not a JSON object"),
    "NaN": ('{"n": NaN}', "arguments"),
    "overflow": ('{"n": 1e999}', "out of range"),
    "escaped surrogate": ('{"sku": "\\ud800"}', "arguments"),
    "bare surrogate": ('{"sku": "\ud800"}', "arguments"),
    "deep": ('{"a":' * 65 + "1" + "}" * 65, "nest"),
    "deeper than the parser": ('{"a":' * 300 + "1" + "}" * 300, "nest"),
}


async def test_bad_arguments_are_a_problem_of_that_call_alone(link):
    calls = [("stock", text) for text, _ in BAD_ARGUMENTS.values()] + [("stock", {"sku": "A"})]
    reply = (await link.ask(Say(calls=calls))).reply

    seen = await link.go_on_from(reply)

    *bad, good = reply.calls
    for call, (case, (_, problem)) in zip(bad, BAD_ARGUMENTS.items(), strict=True):
        assert call.arguments == {} and problem in call.problem, case
    assert (good.arguments, good.problem) == ({"sku": "A"}, None)
    assert [result.arguments for result in seen.results] == [{}] * len(bad) + [{"sku": "A"}]


async def test_unusual_arguments_arrive_and_return_exactly(link):
    deepest = '{"a":' * 64 + "1" + "}" * 64
    file_like = {"type": "base64", "data": "notes.txt", "none": None}
    given = ["", " ", {"n": 10**40 + 1}, deepest, file_like]
    expected = [{}, {}, {"n": 10**40 + 1}, json.loads(deepest), file_like]
    reply = (await link.ask(Say(calls=[("stock", arguments) for arguments in given]))).reply

    seen = await link.go_on_from(reply)

    assert [(call.arguments, call.problem) for call in reply.calls] == [(a, None) for a in expected]
    assert [result.arguments for result in seen.results] == expected


async def test_a_lone_surrogate_in_text_is_replaced(link):
    reply = (await link.ask(Say("tea \ud83c is \udf75 out"))).reply

    assert reply.text == "tea \ufffd is \ufffd out"
    assert (await link.go_on_from(reply)).user_texts[-1] == "Go on."


async def test_an_empty_reply_is_left_out_of_the_history(link):
    reply = (await link.ask(Say(""))).reply

    seen = await link.show(QUESTION, reply, QUESTION, scripted(text=" "), QUESTION)

    authors = {entry.get("role") or entry["type"] for entry in history(seen.body)}
    assert authors - {"system"} in ({"user"}, {"user_input"})


async def test_empty_input_instructions_and_tools_make_a_valid_request(link):
    seen = await link.show(UserMessage(text=" "), tools=(), instructions="")

    assert seen.user_texts == ["(empty message)"]
    assert not seen.body.keys() & {"tools", "system", "instructions", "system_instruction"}


async def test_ids_that_are_empty_repeated_or_invalid_are_replaced(link):
    ids = ["call_1", "", "call_1", "list dir:0", "call_2", "good"]
    reply = scripted(
        *(
            ModelCall(provider_id=given, name="a.b", arguments={"n": n})
            for n, given in enumerate(ids)
        )
    )

    seen = await link.show(QUESTION, reply, bundle_for(reply), reply, bundle_for(reply))

    pairs = [(result.arguments["n"], result.content) for result in seen.all_results]
    assert pairs == [(n, f"result {n}") for n in range(len(ids))] * 2
    assert json.dumps(seen.body).count('"good"') == 2


async def test_a_reply_that_repeats_an_earlier_id_is_replayed_under_another(link):
    reply = (await link.ask(Say(calls=[("stock", {})]))).reply

    seen = await link.show(QUESTION, reply, bundle_for(reply), reply, bundle_for(reply))

    assert (seen.turn, len(seen.all_results)) == (2, 2)
    assert json.dumps(seen.body).count(reply.calls[0].provider_id) == 2


async def test_another_providers_reply_is_rebuilt(link, connect, vendor):
    for other in [await connect(each) for each in VENDORS if each is not vendor]:
        reply = (await other.ask(Say("Looking.", [("stock", {"sku": "A"})]))).reply

        seen = await link.go_on_from(reply)

        assert seen.results == [Result("stock", {"sku": "A"}, "result 0", False)]
        assert "Looking." in json.dumps(seen.body)
        assert "sealed" in reply.raw and "sealed" not in json.dumps(seen.body)


async def test_each_request_starts_with_the_one_before(link):
    transcript = [QUESTION]
    for _ in range(3):
        reply = (await link.ask(Say("Looking.", [("bad name", "{")]), *transcript)).reply
        nameless = scripted(ModelCall(name="stock"))
        transcript += [reply, bundle_for(reply), nameless, bundle_for(nameless)]

    first, second, third = (json.dumps(body) for body in link.server.requests)

    assert second.startswith(first.removesuffix("]}"))
    assert third.startswith(second.removesuffix("]}"))


@pytest.mark.parametrize("strict", [False, True])
async def test_schemas_that_the_api_refuses_are_lowered(link, strict):
    sku = {"type": "object", "properties": {"sku": {"type": "string"}}}
    schemas = [
        {},
        {"type": "object"},
        {"oneOf": [sku, {"properties": {"ids": {"type": "array"}}}]},
        {"anyOf": [sku, {"type": "null"}]},
        {"allOf": [sku], "not": {"required": ["x"]}},
        {"$ref": "#/$defs/Query", "$defs": {"Query": sku}},
        {"properties": {"q": {"$ref": "#/$defs/Q", "description": "Beside."}}, "$defs": {"Q": sku}},
        {"type": "object", "properties": {"next": {"$ref": "#"}}},
    ]
    tools = [
        STOCK.model_copy(update={"name": f"tool_{n}", "input_schema": schema})
        for n, schema in enumerate(schemas)
    ]

    seen = await link.show(tools=tools, strict=strict)

    assert seen.tools == [tool.name for tool in tools]


async def test_a_history_of_several_megabytes_is_carried(link):
    text = "tea " * 2_000_000

    assert (await link.show(UserMessage(text=text))).user_texts == [text]


async def test_an_integer_beyond_64_bits_goes_back_whole(runtime, server):
    @tool(effect="read")
    def double(n: int) -> int:
        return 2 * n

    def respond(seen):
        if not seen.results:
            return Say(calls=[("double", {"n": 10**30 + 1})])
        return Say(f"{seen.results[0].arguments['n']} {seen.results[0].content}")

    server.respond = respond
    async with runtime(server.model, double) as client:
        result = await client.run("agent", "Go.")

    assert result.output == f"{10**30 + 1} {2 * 10**30 + 2}"


async def test_entries_that_were_rendered_before_give_the_same_request_as_copies(link):
    """What is kept with an entry is shared between requests, so no request may change it."""
    transcript = [QUESTION]
    for turn in range(3):
        reply = (await link.ask(Say("Looking.", [("stock", {"sku": "a"})]), *transcript)).reply
        transcript += [reply, bundle_for(reply), UserMessage(text=f"And {turn}?")]
    # A reply that comes twice repeats its ids, so its calls get new ones the second time.
    for entries in (transcript, [QUESTION, *transcript[1:3], *transcript[1:]], transcript):
        await link.show(*entries)
        await link.show(*(entry.model_copy(deep=True) for entry in entries))

        assert link.server.requests[-1] == link.server.requests[-2]
