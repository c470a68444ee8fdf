"""What the fold asks the aggregator to send. Sending one twice does no harm."""

from dataclasses import dataclass

from toolbus.wire.events import Event
from toolbus.wire.inbox import Input, WorkerAddress
from toolbus.wire.tools import Route
from toolbus.wire.work import ModelRequest, ScreenRequest, Signal, ToolCall


@dataclass(frozen=True, slots=True)
class SendCall:
    route: Route
    call: ToolCall


@dataclass(frozen=True, slots=True)
class SendSignal:
    worker: WorkerAddress
    signal: Signal


@dataclass(frozen=True, slots=True)
class DeleteBlobs:
    folder: str


@dataclass(frozen=True, slots=True)
class Bundled:
    """A turn's results were bundled. This command only feeds the metrics."""

    calls: int
    seconds: float


@dataclass(frozen=True, slots=True)
class FoldFailed:
    """The record met a fault in toolbus itself. The aggregator logs it, and sets it aside."""

    error: Exception


Command = (
    Bundled
    | ModelRequest
    | ScreenRequest
    | SendCall
    | SendSignal
    | DeleteBlobs
    | FoldFailed
    | Input
    | Event
)
"""An `Input` is for another conversation's inbox."""
