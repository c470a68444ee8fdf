"""How a stream's fragments join, for fields that are known and fields that are not."""

from typing import Any

from toolbus.wire.base import JsonObject

# Servers repeat these whole in each fragment.
_LABELS = {"role", "id", "type", "format", "channel", "name"}
_RUNNING_TEXT = {"text", "thinking", "reasoning.text", "reasoning.summary"}


def joined(whole: JsonObject, fragment: JsonObject) -> JsonObject:
    return whole | {name: _field(name, whole.get(name), new) for name, new in fragment.items()}


def _field(name: str, old: Any, new: Any) -> Any:
    if new is None or not old:
        return old if new is None else new
    if name in _LABELS or new == "" or (name.endswith("signature") and new == old):
        return old
    if name == "content" and type(old) is not type(new):
        old, new = _as_parts(old), _as_parts(new)
    match old, new:
        case str(), str():
            return old + new
        case dict(), dict():
            return joined(old, new)
        case list(), list():
            return _extended(old, new)
    return new


def _as_parts(content: Any) -> Any:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _extended(old: list[Any], new: list[Any]) -> list[Any]:
    items = list(old)
    for item in new:
        if _continues(items[-1], item):
            items[-1] = joined(items[-1], item)
        else:
            items.append(item)
    return items


def _continues(last: object, item: object) -> bool:
    """A signature covers a whole block of reasoning, so the block must go back in one piece."""
    if not (isinstance(last, dict) and isinstance(item, dict)):
        return False
    return (
        item.get("type") in _RUNNING_TEXT
        and all(last.get(label) == item.get(label) for label in ("type", "index"))
        and item.get("id") in (None, last.get("id"))
        and not (last.get("signature") and item.get("text"))
    )
