"""These two stand-ins refuse what the vendors refuse, or tests that use them prove nothing."""

import pytest

from tests.support.vendors import ChatServer, GeminiServer
from tests.support.vendors.rules import Rejected, seal


def chat(*messages, **fields):
    return {"model": "gpt-5.4", "messages": [{"role": "user", "content": "?"}, *messages], **fields}


def calling(*ids, arguments="{}", **fields):
    function = {"name": "stock", "arguments": arguments}
    calls = [{"id": each, "type": "function", "function": function, **fields} for each in ids]
    return {"role": "assistant", "tool_calls": calls}


def told(call_id, content="7"):
    return {"role": "tool", "tool_call_id": call_id, "content": content}


def function(**fields):
    return [{"type": "function", "function": {"name": "stock", **fields}}]


FORGED = {"reasoning_details": [{"text": "edited", "signature": seal("original")}]}
CHAT = {
    "have no response": chat(calling("a", "b"), told("a"), {"role": "user", "content": "?"}),
    "must answer": chat(told("a")),
    "Duplicate": chat(calling("a"), told("a"), calling("a"), told("a")),
    "1 to 40": chat(calling("a" * 41)),
    "valid JSON": chat(calling("a", arguments={})),
    "Extra inputs": chat(calling("a", index=0)),
    "empty array": chat(calling()),
    "either content": chat({"role": "assistant", "content": ""}),
    "only text": chat(calling("a"), told("a", [{"type": "image_url"}])),
    "Invalid signature": chat(calling("a") | FORGED),
    "tools.name": chat(tools=function(name="a.b")),
    "top level": chat(tools=function(parameters={"oneOf": []})),
    "closed": chat(tools=function(strict=True, parameters={"type": "object", "properties": {}})),
    "only allowed when": chat(tool_choice="none"),
    "no such function": chat(tools=function(), tool_choice=function(name="other")[0]),
    "max_completion_tokens": chat(max_tokens=9),
    "stream_options": chat(stream_options={}),
}


def gemini(*turns, **fields):
    turns = [("user", [{"text": "?"}]), *turns]
    return {"contents": [{"role": role, "parts": parts} for role, parts in turns], **fields}


def model(signature="c2ln", count=1, **fields):
    call = {"functionCall": {"name": "stock", **fields}, "thoughtSignature": signature}
    return "model", [call] * count


def responded(**fields):
    return "user", [{"functionResponse": {"name": "stock", "response": {}, **fields}}]


def declared(name="stock", **schema):
    declaration = {"name": name, "parametersJsonSchema": {"type": "object", **schema}}
    return [{"functionDeclarations": [declaration]}]


GEMINI = {
    "Unknown name": gemini(stream=True),
    "must not be empty": gemini(("model", [])),
    "initialized field": gemini(("model", [{"text": ""}])),
    "must equal": gemini(model(count=2), responded()),
    "missing a thought_signature": gemini(model(""), responded()),
    "Corrupted": gemini(model(seal("other")), responded()),
    "id does not match": gemini(model(id="a"), responded()),
    "'args'": gemini(model(args="{}"), responded()),
    "'response'": gemini(model(), responded(response="7")),
    "MIME": gemini(("user", [{"inlineData": {"mimeType": "image/gif", "data": ""}}])),
    "function name": gemini(tools=declared("1st")),
    "beside it": gemini(tools=declared(properties={"a": {"$ref": "#", "title": "A"}})),
    "ref loop": gemini(tools=declared(properties={"a": {"$ref": "#"}}, required=["a"])),
    "without function_declarations": gemini(toolConfig={"functionCallingConfig": {"mode": "ANY"}}),
}


@pytest.mark.parametrize("complaint", CHAT)
def test_chat_refuses(complaint):
    with pytest.raises(Rejected, match=complaint):
        ChatServer(None).read(CHAT[complaint])


@pytest.mark.parametrize("complaint", GEMINI)
def test_gemini_refuses(complaint):
    with pytest.raises(Rejected, match=complaint):
        GeminiServer(None).read(GEMINI[complaint])
