"""A stream's chunks, put together as the response that a plain request would have returned."""

from collections.abc import Callable
from functools import reduce

from toolbus.providers.failures import ended_early
from toolbus.providers.openai_chat.errors import read_error
from toolbus.providers.openai_chat.fragments import joined
from toolbus.providers.openai_chat.response import text_of
from toolbus.providers.streamed_calls import Fragment, StreamedCall, assemble_calls, read_fragment
from toolbus.providers.text_feed import TextFeed
from toolbus.wire.base import JsonObject


class Assembly:
    def __init__(self, on_text: Callable[[str], None]) -> None:
        self._feed = TextFeed(on_text)
        self._message: JsonObject = {}
        self._fragments: list[Fragment] = []
        self._finish_reason: object = None
        self._usage: JsonObject | None = None

    def add(self, chunk: JsonObject) -> None:
        # With `n` in a model's options, the other choices are interleaved with the first.
        choice: JsonObject = next((c for c in chunk.get("choices") or () if not c.get("index")), {})
        if choice.get("error") or chunk.get("object") == "error":
            raise read_error(None, choice.get("error") or chunk)
        for holder in (chunk.get("x_groq") or {}, choice, chunk):
            self._usage = holder.get("usage") or self._usage
        self._finish_reason = choice.get("finish_reason") or self._finish_reason
        delta = dict(choice.get("delta") or {})
        self._fragments += map(_fragment, delta.pop("tool_calls", None) or ())
        self._message = joined(self._message, delta)
        self._feed.add(text_of(delta))

    def finish(self) -> JsonObject:
        if self._finish_reason is None:
            raise ended_early()
        self._feed.catch_up(text_of(self._message))
        calls = [_whole(call) for call in assemble_calls(self._fragments)]
        message = self._message | ({"tool_calls": calls} if calls else {})
        choice = {"message": message, "finish_reason": self._finish_reason}
        return {"choices": [choice], "usage": self._usage}


def _fragment(given: JsonObject) -> Fragment:
    function = dict(given.get("function") or {})
    arguments = function.pop("arguments", None)
    name = function.get("name") or (given.get("custom") or {}).get("name")
    fields = given | {"function": function} if "function" in given else given
    return read_fragment(given.get("index"), given.get("id"), name, arguments, fields)


def _whole(call: StreamedCall) -> JsonObject:
    whole = reduce(joined, (fragment.fields for fragment in call.fragments))
    if call.id:
        whole = whole | {"id": call.id}
    if whole.get("custom"):
        return whole
    return whole | {"function": (whole.get("function") or {}) | {"arguments": call.text}}
