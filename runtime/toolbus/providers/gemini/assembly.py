"""Chunks, put together as one answer. A plain response is a single chunk."""

from toolbus.providers.gemini.errors import read_error
from toolbus.wire.base import JsonObject


class Assembly:
    """Spans every request that an answer takes, when Gemini asks for it to be continued."""

    def __init__(self) -> None:
        self.parts: list[JsonObject] = []
        self.usages: list[JsonObject] = []
        self.ending: JsonObject = {}
        """The fields, other than content, of the latest request's candidate and feedback."""

    def start_request(self) -> None:
        self.usages.append({})
        self.ending = {}

    def add(self, chunk: JsonObject) -> str:
        """Returns the text that the chunk adds to the answer."""
        if chunk.get("error"):
            raise read_error(None, chunk)
        # Counts are running totals.
        self.usages[-1] |= chunk.get("usageMetadata") or {}
        first = (each for each in chunk.get("candidates") or () if not each.get("index"))
        candidate = dict(next(first, {}))
        parts = (candidate.pop("content", None) or {}).get("parts") or []
        self.ending |= (chunk.get("promptFeedback") or {}) | candidate
        for part in parts:
            self._add_part(part)
        return text_of(parts)

    @property
    def continuation(self) -> str | None:
        wanted = self.ending.get("finishReason") == "CONTINUATION"
        return self.ending.get("continuationToken") if wanted else None

    def _add_part(self, part: JsonObject) -> None:
        """Signed text is never joined to other text: it must go back exactly as it came."""
        if _is_bare_text(part):
            if not part.get("text"):
                return
            last = self.parts[-1] if self.parts else None
            if last and _is_bare_text(last) and last.get("thought") == part.get("thought"):
                last["text"] += part["text"]
                return
        if self.parts and (whole := _completed(self.parts[-1], part)):
            self.parts[-1] = whole
        else:
            self.parts.append(dict(part))


def text_of(parts: list[JsonObject]) -> str:
    return "".join(part.get("text") or "" for part in parts if not part.get("thought"))


def _completed(last: JsonObject, part: JsonObject) -> JsonObject | None:
    """The call in `last`, if `part` has no name and only closes it or brings its arguments."""
    call, rest = last.get("functionCall"), part.get("functionCall")
    if not call or rest is None or rest.get("name"):
        return None
    if not rest.get("args"):
        return part | last
    if call.get("args") and call["args"] != rest["args"]:
        return None
    return part | last | {"functionCall": call | {"args": call.get("args") or rest["args"]}}


def _is_bare_text(part: JsonObject) -> bool:
    return part.keys() <= {"text", "thought"}
