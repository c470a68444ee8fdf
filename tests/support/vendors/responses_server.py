"""A stand-in for OpenAI's Responses API."""

from collections.abc import Iterator
from uuid import uuid4

from tests.support.vendors.responses_rules import read_request
from tests.support.vendors.rules import seal
from tests.support.vendors.server import VendorServer, as_text, pieces, tokens

ERROR_CODES = {401: "invalid_api_key", 404: "model_not_found", 429: "rate_limit_exceeded"}


class ResponsesServer(VendorServer):
    model = "openai:gpt-6.1-sol"
    key = "stand-in-key-for-responses"
    path = "/v1/responses"
    variables = ("OPENAI_API_KEY", "OPENAI_BASE_URL")
    url_suffix = "/v1"

    def read(self, body):
        return read_request(body)

    def error(self, status, message):
        kind = "server_error" if status >= 500 else "invalid_request_error"
        code = ERROR_CODES.get(status)
        return {"error": {"message": message, "type": kind, "param": None, "code": code}}

    def reply(self, say, seen):
        name = f"rs_{uuid4().hex}"
        output = [{"type": "reasoning", "id": name, "summary": [], "encrypted_content": seal(name)}]
        if say.text or not say.calls:
            output.append(_message(say.text, "commentary" if say.calls else "final_answer"))
        output += [_call(name, arguments) for name, arguments in say.calls]
        read, written = tokens(seen.body), tokens(output)
        return {
            "id": f"resp_{uuid4().hex}",
            "object": "response",
            "model": seen.model,
            "status": "completed",
            "error": None,
            "incomplete_details": None,
            "output": output,
            "usage": {
                "input_tokens": read,
                "output_tokens": written,
                "total_tokens": read + written,
            },
        }

    def events(self, reply):
        opening = {"status": "in_progress", "output": [], "usage": None}
        events = [{"type": "response.created", "response": reply | opening}]
        for index, item in enumerate(reply["output"]):
            events += [event | {"output_index": index} for event in _item_events(item)]
        ending = reply["status"] if reply["status"] in ("incomplete", "failed") else "completed"
        events.append({"type": f"response.{ending}", "response": reply})
        for number, event in enumerate(events):
            yield event | {"sequence_number": number}


def _message(text: str, phase: str) -> dict:
    return {
        "type": "message",
        "id": f"msg_{uuid4().hex}",
        "role": "assistant",
        "status": "completed",
        "phase": phase,
        "content": [{"type": "output_text", "text": text, "annotations": []}],
    }


def _call(name: str, arguments: dict | str) -> dict:
    return {
        "type": "function_call",
        "id": f"fc_{uuid4().hex}",
        "call_id": f"call_{uuid4().hex}",
        "name": name,
        "arguments": as_text(arguments),
        "status": "completed",
    }


def _item_events(item: dict) -> Iterator[dict]:
    blank = {"arguments": "", "content": [], "encrypted_content": None, "status": "in_progress"}
    opening = {field: blank.get(field, value) for field, value in item.items()}
    yield {"type": "response.output_item.added", "item": opening}
    about = {"item_id": item.get("id")}
    for piece in pieces(as_text(item.get("arguments", ""))):
        yield {"type": "response.function_call_arguments.delta", "delta": piece, **about}
    for index, part in enumerate(item.get("content", [])):
        for piece in pieces(part.get("text") or part.get("refusal", "")):
            delta = {"content_index": index, "delta": piece, **about}
            yield {"type": f"response.{part['type']}.delta", **delta}
    yield {"type": "response.output_item.done", "item": item}
