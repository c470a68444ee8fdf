"""A stream's chunks, put together as the response that a plain request would have returned."""

from collections.abc import Callable
from itertools import pairwise

from toolbus.providers.failures import ended_early
from toolbus.providers.openai_chat.errors import read_error
from toolbus.providers.openai_chat.fragments import joined
from toolbus.providers.openai_chat.response import text_of
from toolbus.providers.replies import read_arguments
from toolbus.providers.text_feed import TextFeed
from toolbus.wire.base import JsonObject


class Assembly:
    def __init__(self, on_text: Callable[[str], None]) -> None:
        self._feed = TextFeed(on_text)
        self._message: JsonObject = {}
        self._calls: list[JsonObject] = []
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
        for fragment in delta.pop("tool_calls", None) or ():
            self._add_to_calls(fragment)
        self._message = joined(self._message, delta)
        self._feed.add(text_of(delta))

    def finish(self) -> JsonObject:
        if self._finish_reason is None:
            raise ended_early()
        self._feed.catch_up(text_of(self._message))
        calls = self._calls[:1]
        calls += [call for before, call in pairwise(self._calls) if not _is_echo(call, before)]
        message = self._message | ({"tool_calls": calls} if calls else {})
        choice = {"message": message, "finish_reason": self._finish_reason}
        return {"choices": [choice], "usage": self._usage}

    def _add_to_calls(self, fragment: JsonObject) -> None:
        for place in reversed(range(len(self._calls))):
            if _addresses(fragment, call := self._calls[place]):
                if _starts_another(fragment, call):
                    break
                self._calls[place] = joined(call, fragment)
                return
        self._calls.append(fragment)


def _addresses(fragment: JsonObject, call: JsonObject) -> bool:
    """Neither is enough alone: some servers give every call index 0, and some repeat ids."""
    same_id = not (fragment.get("id") and call.get("id")) or fragment["id"] == call["id"]
    return same_id and fragment.get("index") in (None, call.get("index"))


def _starts_another(fragment: JsonObject, call: JsonObject) -> bool:
    """Whether it opens a call that has the same address, and does not only repeat the name."""
    new, old = fragment.get("function") or {}, call.get("function") or {}
    if not (new.get("name") and old.get("name")):
        return False
    if new["name"] != old["name"]:
        return True
    return bool(old.get("arguments")) and read_arguments(old["arguments"])[1] is None


def _is_echo(call: JsonObject, before: JsonObject) -> bool:
    """Whether it is only a blank closing fragment that repeated the name of the call before."""
    new, old = call.get("function") or {}, before.get("function") or {}
    blank = new.get("arguments") in (None, "") and new.get("name") == old.get("name")
    return blank and _addresses(call, before) and _starts_another(call, before)
