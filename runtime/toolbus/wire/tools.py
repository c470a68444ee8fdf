"""What the rest of the system knows about a tool."""

from typing import Literal

from pydantic import Field

from toolbus.wire.base import JsonObject, Record, Value

Effect = Literal["read", "write", "irreversible"]


class ToolDefinition(Value):
    """What a model is told."""

    name: str
    """The real name. A model sees `ids.portable_name(name)`."""
    description: str
    input_schema: JsonObject


class ToolPolicy(Value):
    """How a call is run. It travels with the call, so the aggregator needs no catalog."""

    effect: Effect
    idempotent: bool = False
    approval: bool = False
    """Whether every call needs approval. A rule on the arguments is applied by the executor."""
    timeout: float = Field(gt=0)
    queue_timeout: float = Field(gt=0)
    retries: int = Field(ge=0)

    @property
    def needs_claim(self) -> bool:
        return self.effect != "read" or self.approval

    @property
    def repeatable(self) -> bool:
        return self.effect == "read" or self.idempotent


class Route(Value):
    """Where a tool's calls go."""

    topic: str = Field(pattern=r"^tool\.[A-Za-z0-9_-]{1,128}$")
    """Without the namespace."""
    partitions: int = Field(ge=1)


class ToolEntry(Record):
    """A tool in the catalog. It stays when no replica is alive, so a tool can scale to zero."""

    kind: Literal["tool"] = "tool"
    owner: str
    """The service that runs it."""
    definition: ToolDefinition
    policy: ToolPolicy
    route: Route
    gated: bool = False
    """Whether some or all of its calls wait for approval."""
    polling: bool = False
    """Whether calling it again and again with the same arguments is what it is for."""


class Layout(Record):
    """Kept beside the tools, to notice a change that would send conversations astray."""

    kind: Literal["layout"] = "layout"
    inbox_partitions: int
