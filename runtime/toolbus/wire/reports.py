"""What a caller learns about a run."""

from typing import Literal

from toolbus.wire.base import JsonObject, Value
from toolbus.wire.transcript import CallStatus, Usage

FinalStatus = Literal["completed", "stopped", "failed", "cancelled"]


class CallReport(Value):
    id: str
    tool: str
    arguments: JsonObject
    status: CallStatus | Literal["queued", "running", "awaiting_approval"]
    summary: str | None = None
    """The start of a successful result."""
    error: str | None = None
    """The start of what the model was told about any other."""
    duration: float | None = None
    """Seconds that the last attempt ran."""
    attempts: int = 0
    decided_by: str | None = None


class RunResult(Value):
    id: str
    conversation: str
    agent: str
    status: FinalStatus | Literal["running", "awaiting_approval"]
    reason: str | None = None
    """A code for why the run did not complete."""
    message: str | None = None
    """The cause and the next step, for a person."""
    output: str | JsonObject | None = None
    """The final text, or the validated object if the agent has an `output` schema."""
    usage: Usage = Usage()
    turns: int = 0
    calls: list[CallReport] = []
