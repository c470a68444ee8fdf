"""A stand-in for Chat Completions, with signed reasoning as gateways give it."""

import json
from collections.abc import Iterator
from dataclasses import replace
from uuid import uuid4

from tests.support.vendors.chat_rules import read_request
from tests.support.vendors.responses_server import ERROR_CODES
from tests.support.vendors.rules import seal
from tests.support.vendors.server import VendorServer, as_text, pieces, tokens

THOUGHT = "Let me think about that."


class ChatServer(VendorServer):
    model = "openai-chat:gpt-5.4"
    key = "stand-in-key-for-chat"
    path = "/v1/chat/completions"
    variables = ("OPENAI_API_KEY", "OPENAI_BASE_URL")
    url_suffix = "/v1"

    def read(self, body):
        return read_request(body)

    def error(self, status, message):
        kind = "server_error" if status >= 500 else "invalid_request_error"
        code = ERROR_CODES.get(status)
        return {"error": {"message": message, "type": kind, "param": None, "code": code}}

    def reply(self, say, seen):
        thought = {"type": "reasoning.text", "index": 0, "text": THOUGHT}
        message = {
            "role": "assistant",
            "content": say.text or None,
            "refusal": None,
            "annotations": [],
            "reasoning_details": [thought | {"signature": seal(THOUGHT)}],
        }
        if say.calls:
            message["tool_calls"] = [_call(name, arguments) for name, arguments in say.calls]
        finish = "tool_calls" if say.calls else "stop"
        read, written = tokens(seen.body), tokens(message)
        return {
            "id": f"chatcmpl-{uuid4().hex}",
            "object": "chat.completion",
            "model": seen.model,
            "choices": [{"index": 0, "message": message, "finish_reason": finish}],
            "usage": {
                "prompt_tokens": read,
                "completion_tokens": written,
                "total_tokens": read + written,
            },
        }

    def events(self, reply):
        [choice] = reply["choices"]
        chunk = reply | {"object": "chat.completion.chunk", "usage": None}
        for delta in _deltas(choice["message"]):
            yield chunk | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
        last = {"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}
        yield chunk | {"choices": [last], "usage": reply.get("usage")}

    async def _send(self, request, raw, *, streamed):
        if raw.status == 200 and streamed and isinstance(raw.body, dict):
            raw = replace(raw, body=data_lines(self.events(raw.body)) + "data: [DONE]\n\n")
        elif isinstance(raw.body, list):
            raw = replace(raw, body=data_lines(raw.body))
        return await super()._send(request, raw, streamed=streamed)


def data_lines(events) -> str:
    return "".join(f"data: {json.dumps(event)}\n\n" for event in events)


def _call(name: str, arguments: dict | str) -> dict:
    function = {"name": name, "arguments": as_text(arguments)}
    return {"id": f"call_{uuid4().hex[:24]}", "type": "function", "function": function}


def _deltas(message: dict) -> Iterator[dict]:
    texts = [f for f in ("reasoning_content", "content", "refusal") if type(message.get(f)) is str]
    apart = {*texts, "reasoning_details", "tool_calls"}
    yield {field: "" if field in texts else None for field in apart & message.keys()} | {
        field: value for field, value in message.items() if field not in apart
    }
    for detail in message.get("reasoning_details", ()):
        for piece in pieces(detail["text"]):
            yield {"reasoning_details": [detail | {"text": piece, "signature": ""}]}
        yield {"reasoning_details": [detail | {"text": ""}]}
    for field in texts:
        yield from ({field: piece} for piece in pieces(message[field]))
    for index, call in enumerate(message.get("tool_calls") or ()):
        arguments = call["function"]["arguments"]
        opening = call["function"] | {"arguments": ""}
        yield {"tool_calls": [call | {"index": index, "function": opening}]}
        for piece in pieces(arguments) if isinstance(arguments, str) else [arguments]:
            yield {"tool_calls": [{"index": index, "function": {"arguments": piece}}]}
