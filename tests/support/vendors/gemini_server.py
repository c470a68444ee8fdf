"""A stand-in for Gemini's generateContent. The model and streaming are named in the path."""

from contextvars import ContextVar
from dataclasses import replace
from uuid import uuid4

from tests.support.vendors.chat_server import data_lines
from tests.support.vendors.gemini_rules import read_request
from tests.support.vendors.rules import require, seal
from tests.support.vendors.server import VendorServer, pieces, tokens

STATUS_NAMES = {
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    500: "INTERNAL",
    503: "UNAVAILABLE",
}

_model_in_path: ContextVar[str] = ContextVar("model_in_path")


class GeminiServer(VendorServer):
    model = "gemini:gemini-3.8-flash"
    key = "stand-in-key-for-gemini"
    path = "/v1beta/models/{model}:{method:generateContent|streamGenerateContent}"
    variables = ("GEMINI_API_KEY", "GOOGLE_GEMINI_BASE_URL")

    def __init__(self, respond):
        super().__init__(respond)
        self.targets: list[str] = []
        """The path and query of each request, as sent."""

    def key_in(self, request):
        return request.headers.get("x-goog-api-key", "")

    def read(self, body):
        return read_request(body, _model_in_path.get(self.model.partition(":")[2]))

    def error(self, status, message):
        name = STATUS_NAMES.get(status, "INVALID_ARGUMENT" if status < 500 else "UNKNOWN")
        return {"error": {"code": status, "message": message, "status": name}}

    def reply(self, say, seen):
        # Gemini gives arguments as an object. Text in their place stands for a faulty gateway.
        parts = [
            {"functionCall": {"id": uuid4().hex[:8], "name": name, "args": arguments}}
            for name, arguments in say.calls
        ]
        if parts:
            parts[0]["thoughtSignature"] = seal("call")
        if not parts:
            parts = [{"text": say.text, "thoughtSignature": seal("text")}]
        elif say.text:
            parts.insert(0, {"text": say.text})
        read, written = tokens(seen.body), tokens(parts)
        return {
            "candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}],
            "usageMetadata": {
                "promptTokenCount": read,
                "candidatesTokenCount": written,
                "totalTokenCount": read + written,
            },
            "modelVersion": seen.model,
        }

    def events(self, reply):
        if not reply.get("candidates"):
            yield reply
            return
        [candidate] = reply["candidates"]
        for part in candidate.get("content", {}).get("parts", ()):
            for fragment in _fragments(part):
                yield {"candidates": [{"content": {"role": "model", "parts": [fragment]}}]}
        ending = {"content": {"role": "model", "parts": [{"text": ""}]}}
        yield reply | {"candidates": [candidate | ending]}

    async def _admit(self, request):
        self.targets.append(request.raw_path)
        _model_in_path.set(request.match_info["model"])
        require(not _is_streamed(request) or request.query.get("alt") == "sse", "Use alt=sse.")
        return await super()._admit(request)

    async def _send(self, request, raw, *, streamed):
        streamed = _is_streamed(request)
        if raw.status == 200 and streamed and isinstance(raw.body, dict):
            raw = replace(raw, body=list(self.events(raw.body)))
        if isinstance(raw.body, list):
            raw = replace(raw, body=data_lines(raw.body))
        return await super()._send(request, raw, streamed=streamed)


def _is_streamed(request) -> bool:
    return request.match_info["method"] == "streamGenerateContent"


def _fragments(part: dict) -> list[dict]:
    """A text's signature comes last, in a part of its own."""
    if "text" not in part:
        return [part]
    unsigned = {field: value for field, value in part.items() if field != "thoughtSignature"}
    closing = [part | {"text": ""}] if unsigned != part else []
    return [unsigned | {"text": piece} for piece in pieces(part["text"])] + closing
