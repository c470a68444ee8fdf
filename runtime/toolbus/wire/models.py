"""Which model to ask, where, and how."""

from typing import Literal

from pydantic import Field

from toolbus.wire.base import JsonObject, Value


class Price(Value):
    """US dollars for a million tokens. Cached tokens cost as much as others, unless given."""

    input: float = Field(ge=0)
    output: float = Field(ge=0)
    cache_read: float | None = Field(default=None, ge=0)
    cache_write: float | None = Field(default=None, ge=0)


class ModelSpec(Value):
    name: str
    """`provider:name`."""
    base_url: str | None = None
    key_variable: str | None = None
    """The variable, in the model worker's environment, that holds the key."""
    headers: dict[str, str] = {}
    options: JsonObject = {}
    """Merged into each request's body, in the provider's own terms."""
    tools: tuple[JsonObject, ...] = ()
    """The vendor's own tools, in its own terms. One that has the `name` of one of the agent's
    tools takes the place of that tool's definition, and its calls go to that tool."""
    price: Price | None = None

    @property
    def provider(self) -> str:
        return self.name.partition(":")[0]


class ToolChoice(Value):
    mode: Literal["auto", "required", "none"] = "auto"
    among: tuple[str, ...] | None = None
    """Real names of the only tools that may be called. "required" among one forces that tool."""
