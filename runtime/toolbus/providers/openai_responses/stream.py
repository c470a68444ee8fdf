"""A stream's events, put together as the response that a plain request would have returned."""

from toolbus.providers.failures import ended_early
from toolbus.providers.openai_responses.errors import read_error
from toolbus.wire.base import JsonObject


class Assembly:
    def __init__(self) -> None:
        self._items: list[JsonObject] = []
        self._response: JsonObject | None = None

    def add(self, event: JsonObject) -> None:
        match event["type"]:
            case "response.output_item.done":
                self._items.append(event["item"])
            case "response.completed" | "response.incomplete" | "response.failed":
                self._response = event["response"]
            case "error":
                raise read_error(None, event)

    def finish(self) -> JsonObject:
        if self._response is None:
            raise ended_early()
        # Reasoning is to be replayed from its own event. An item cut short may have had none.
        rest = (self._response.get("output") or [])[len(self._items) :]
        return self._response | {"output": self._items + rest}
