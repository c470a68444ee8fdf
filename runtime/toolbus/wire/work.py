"""What workers are sent."""

from typing import Literal

from pydantic import Field

from toolbus.wire.agents import AgentSpec
from toolbus.wire.base import JsonObject, Record
from toolbus.wire.ids import WORK_PATTERN
from toolbus.wire.transcript import Entry, Prefix


class Job(Record):
    id: str = Field(pattern=f"^{WORK_PATTERN}$")
    attempt: int
    """Rises each time the aggregator sends the work again. A repeat of one record keeps it."""
    inbox_partition: int = Field(ge=0)
    """Where to answer."""
    context: JsonObject = {}
    expires_at: float | None = None
    """Unix time after which nobody waits for the work to start."""


class ModelRequest(Job):
    kind: Literal["model_request"] = "model_request"
    agent: AgentSpec
    turn: int
    model: int = Field(ge=0)
    """0 for the agent's model, 1 for its first fallback, and so on."""
    prefix: Prefix | None = None
    """Absent when the worker is to pin one."""
    transcript: tuple[Entry, ...]


class ToolCall(Job):
    kind: Literal["tool_call"] = "tool_call"
    tool: str
    arguments: JsonObject
    claim: bool
    """Whether it must be claimed, whatever the executor's own view of the tool."""


class Signal(Record):
    """The aggregator's word to the holder of a nonce."""

    kind: Literal["signal"] = "signal"
    id: str
    nonce: str
    verdict: Literal["granted", "refused", "parked", "stop"]


class DeadLetter(Record):
    kind: Literal["dead_letter"] = "dead_letter"
    topic: str
    partition: int
    offset: int
    key: str
    cause: str
    value_base64: str
    complete: bool = True
    """False when the value was too large to keep whole."""
    replayed: bool = False
    """Set on a second copy, which is appended when the record is sent to its topic again."""
