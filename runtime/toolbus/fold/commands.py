"""What the fold asks the aggregator to send. Sending one twice does no harm."""

from typing import NamedTuple

from toolbus.wire.events import Event
from toolbus.wire.inbox import Input, WorkerAddress
from toolbus.wire.tools import Route
from toolbus.wire.work import ModelRequest, ScreenRequest, Signal, ToolCall


class SendCall(NamedTuple):
    route: Route
    call: ToolCall


class SendSignal(NamedTuple):
    worker: WorkerAddress
    signal: Signal


class DeleteBlobs(NamedTuple):
    folder: str


class Bundled(NamedTuple):
    """A turn's results were bundled. This command only feeds the metrics."""

    calls: int
    seconds: float


class FoldFailed(NamedTuple):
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
