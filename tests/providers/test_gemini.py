"""What is particular to Gemini's generateContent."""

import base64
import json

import pytest

from tests.providers.harness import QUESTION, STOCK, bundle_for
from tests.support.vendors import GeminiServer, Raw, Say
from toolbus.providers.gemini.request import endpoint
from toolbus.wire.agents import ToolChoice
from toolbus.wire.transcript import Attachment, Bundle, ModelCall, Reply, UserMessage

EARLY = {"name": "gemini:gemini-2.5-flash"}
CALL = {"functionCall": {"name": "stock", "args": {"sku": "A"}}}
SIGNED = {"thoughtSignature": "c2ln"}
FOREIGN = Reply(model="scripted:test", calls=[ModelCall(name="stock")] * 2)


@pytest.fixture
def vendor():
    return GeminiServer


def chunk(*parts, finish="STOP", usage=None, **fields):
    candidate = {"content": {"role": "model", "parts": list(parts)}, "finishReason": finish}
    return {"candidates": [candidate | fields], "usageMetadata": usage}


def attachment(media_type):
    return Attachment(media_type=media_type, data=base64.b64encode(b"leaves").decode())


async def test_the_key_is_in_a_header_and_the_model_stays_text_in_the_path(link):
    seen = await link.show(spec={"name": "gemini:../a?b#c", "headers": {"X-Team": "tea"}})

    method = "streamGenerateContent?alt=sse" if link.stream else "generateContent"
    assert link.server.targets == [f"/v1beta/models/..%2Fa%3Fb%23c:{method}"]
    assert link.server.headers[0]["X-Team"] == "tea" and seen.user_texts == [QUESTION.text]


def test_a_base_url_that_names_a_version_is_kept():
    base = "http://127.0.0.1/v1beta1/publishers/google"

    assert endpoint(f"{base}/", "models/m", stream=False) == f"{base}/models/m:generateContent"


async def test_parts_go_back_untouched_and_calls_without_ids_get_none(link):
    searched = {"toolCall": {"id": "s", "toolType": "GOOGLE_SEARCH_WEB"}} | SIGNED
    parts = [{"text": "Hmm, let me see.", "thought": True}, searched, {"text": "Looking it up."}]
    parts += [CALL | SIGNED | {"novel": 1}, CALL]
    reply = (await link.ask(Raw(chunk(*parts)))).reply

    _, replayed, results = (
        await link.show(QUESTION, reply, bundle_for(reply, "ok", "denied"))
    ).body["contents"]

    assert reply.text == "Looking it up." and replayed["parts"] == parts
    assert [part["functionResponse"] for part in results["parts"]] == [
        {"name": "stock", "response": {"output": "result 0"}},
        {"name": "stock", "response": {"error": "[call status: denied]\nresult 1"}},
    ]


async def test_only_the_answer_is_heard_and_a_closing_signature_is_kept(connect):
    link, heard = await connect(GeminiServer), []
    parts = [{"text": "Hmm.", "thought": True}, {"text": "Tea \ud83c"}, {"text": "\udf75"}]
    events = [*(chunk(part, finish=None) for part in parts), chunk({"text": ""} | SIGNED)]

    reply = (await link.ask(Raw(events), on_text=heard.append)).reply

    assert b"".join(piece.encode() for piece in heard).decode() == reply.text == "Tea 🍵"
    assert json.loads(reply.raw) == [parts[0], {"text": "Tea 🍵"}, {"text": ""} | SIGNED]


async def test_another_models_first_call_gets_the_placeholder_signature(link):
    unsigned = (await link.ask(Raw(chunk(CALL, CALL)), spec=EARLY)).reply

    for reply in (FOREIGN, unsigned):
        parts = (await link.go_on_from(reply)).body["contents"][1]["parts"]

        signatures = [part.get("thoughtSignature") for part in parts]
        assert signatures == ["skip_thought_signature_validator", None]


async def test_every_finish_reason_has_an_outcome(link):
    stops = {"MAX_TOKENS": "truncated", "CONTINUATION": "truncated", "RECITATION": "refused"}
    retried = {"MALFORMED_FUNCTION_CALL": True, "UNEXPECTED_TOOL_CALL": True, "OTHER": False}
    for finish, stop in stops.items():
        completion = await link.ask(Raw(chunk(CALL, CALL, finish=finish)))
        assert completion.stop == stop
        assert [bool(call.problem) for call in completion.reply.calls] == [False, True]
    for finish, retry in retried.items():
        error = await link.failure(Raw(chunk(finish=finish)))
        assert error.retry == retry and finish in str(error)


async def test_a_blocked_prompt_is_a_refusal(link):
    completion = await link.ask(Raw({"promptFeedback": {"blockReason": "PROHIBITED_CONTENT"}}))

    assert completion.stop == "refused"
    assert (await link.go_on_from(completion.reply)).user_texts == [QUESTION.text, "Go on."]


async def test_an_answer_is_continued_and_every_request_is_counted(link):
    usage = {"promptTokenCount": 100, "toolUsePromptTokenCount": 10, "cachedContentTokenCount": 64}
    usage |= {"candidatesTokenCount": 5, "thoughtsTokenCount": 20}
    halves = {
        None: chunk({"text": "Green "}, finish="CONTINUATION", usage=usage, continuationToken="t"),
        "t": chunk({"text": "tea."}, usage=usage),
    }

    completion = await link.ask(lambda seen: Raw(halves[seen.body.get("continuationToken")]))

    used = completion.usage
    assert (completion.reply.text, completion.stop) == ("Green tea.", "done")
    assert (used.input_tokens, used.cache_read_tokens) == (220, 128)
    assert (used.output_tokens, used.reasoning_tokens) == (50, 40)


async def test_continuing_has_an_end(link):
    endless = Raw(chunk({"text": "a"}, finish="CONTINUATION", continuationToken="t"))

    completion = await link.ask(endless)

    assert (completion.stop, completion.reply.text) == ("truncated", "a" * 8)


@pytest.mark.parametrize(
    ("status", "fields", "reason", "wait"),
    [
        (429, {"details": [{"retryDelay": "1.5s"}]}, "rate_limited", 1.5),
        (429, {"details": [{"violations": [{"quotaId": "RequestsPerDay"}]}]}, "quota", None),
        (400, {"message": "The input token count (9) exceeds the max"}, "context_overflow", None),
        (503, {}, "overloaded", None),
    ],
)
async def test_an_error_is_classed_alike_before_and_after_a_200(link, status, fields, reason, wait):
    body = {"error": {"code": status, "message": "No."} | fields}
    late = [chunk({"text": "So"}, finish=None), body] if link.stream else body

    for error in (await link.failure(Raw(body, status)), await link.failure(Raw(late))):
        assert (error.reason, error.retry_after) == (reason, wait)


@pytest.mark.parametrize(
    ("mode", "among", "strict", "sent"),
    [
        ("auto", None, False, None),
        ("auto", None, True, {"mode": "VALIDATED"}),
        ("none", None, True, {"mode": "NONE"}),
        ("required", None, False, {"mode": "ANY"}),
        ("required", ["stock"], False, {"mode": "ANY", "allowedFunctionNames": ["stock"]}),
        ("auto", ["stock"], False, {"mode": "VALIDATED", "allowedFunctionNames": ["stock"]}),
    ],
)
async def test_a_choice_becomes_a_calling_mode(link, mode, among, strict, sent):
    choice = ToolChoice(mode=mode, among=among)

    seen = await link.show(tool_choice=choice, strict=strict, output_schema=STOCK.input_schema)

    assert seen.body.get("toolConfig", {}).get("functionCallingConfig") == sent
    assert ("generationConfig" in seen.body) == (mode != "required")


async def test_an_early_model_with_tools_is_told_the_output_schema_in_words(link):
    seen = await link.show(spec=EARLY, output_schema=STOCK.input_schema)

    assert '"sku"' in seen.body["systemInstruction"]["parts"][0]["text"]


async def test_server_tools_and_options_are_passed_through(link):
    spec = {"tools": [{"googleSearch": {}}], "options": {"generationConfig": {"seed": 1}}}

    seen = await link.show(spec=spec, max_output_tokens=99)

    assert seen.tools == ["stock"] and seen.body["tools"][1] == {"googleSearch": {}}
    assert seen.body["toolConfig"] == {"includeServerSideToolInvocations": True}
    assert seen.body["generationConfig"] == {"maxOutputTokens": 99, "seed": 1}


async def test_references_and_cycles_are_lowered(link):
    ref = {"$ref": "#/$defs/Node"}
    properties = {"name": {"type": "string"}, "children": {"type": "array", "items": ref}}
    schema = {
        "properties": {"tree": ref | {"description": "The root."}},
        "required": ["tree", "undefined"],
        "$defs": {"Node": {"properties": properties, "required": ["name", "children"]}},
    }

    seen = await link.show(tools=[STOCK.model_copy(update={"input_schema": schema})])

    sent = seen.body["tools"][0]["functionDeclarations"][0]["parametersJsonSchema"]
    assert sent["properties"]["tree"] == {"description": "The root.", "anyOf": [ref]}
    assert (sent["required"], sent["$defs"]["Node"]["required"]) == (["tree"], ["name"])
    assert schema["$defs"]["Node"]["required"] == ["name", "children"]


@pytest.mark.parametrize(("spec", "turns"), [({}, 3), (EARLY, 4)])
async def test_attachments_go_where_the_model_takes_them(link, spec, turns):
    attached = tuple(map(attachment, ["image/png", "image/gif", "application/pdf"]))
    first, second = bundle_for(FOREIGN).results
    bundle = Bundle(results=[first, second.model_copy(update={"attachments": attached})])

    seen = await link.show(
        UserMessage(text="So?", attachments=attached), FOREIGN, bundle, spec=spec
    )

    taken = [("image/png", b"leaves"), ("application/pdf", b"leaves")]
    assert seen.attachments == seen.results[1].attachments == taken
    assert "image/gif" in seen.user_texts[0] and "image/gif" in seen.results[1].content
    assert len(seen.body["contents"]) == turns


async def test_an_event_of_several_megabytes_is_read(link):
    arguments = {"sku": "A" * 2_000_000}

    assert (await link.ask(Say(calls=[("stock", arguments)]))).reply.calls[0].arguments == arguments
