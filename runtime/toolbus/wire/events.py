"""What happened in a run, for clients to follow."""

from typing import Annotated, Literal

from pydantic import Field

from toolbus.wire.base import JsonObject, Record, Value
from toolbus.wire.reports import CallReport, RunResult
from toolbus.wire.transcript import Usage


class EventBase(Value):
    run: str
    seq: int
    """Counts from 1 in each run, with no gaps; readers drop repeats by it. 0 marks a notice,
    which changes nothing and may come twice."""
    at: float


class RunSubmitted(EventBase):
    type: Literal["run_submitted"] = "run_submitted"
    conversation: str
    agent: str
    input: str
    context: JsonObject


class TurnStarted(EventBase):
    type: Literal["turn_started"] = "turn_started"
    turn: int
    attempt: int
    model: str


class TurnRetrying(EventBase):
    type: Literal["turn_retrying"] = "turn_retrying"
    turn: int
    reason: str
    message: str
    delay: float


class TurnFinished(EventBase):
    type: Literal["turn_finished"] = "turn_finished"
    turn: int
    text: str
    usage: Usage


class CallRequested(EventBase):
    type: Literal["call_requested"] = "call_requested"
    call: str
    turn: int
    tool: str
    arguments: JsonObject


class CallStarted(EventBase):
    """A quick read finishes without one."""

    type: Literal["call_started"] = "call_started"
    call: str
    attempts: int


class CallRetrying(EventBase):
    type: Literal["call_retrying"] = "call_retrying"
    call: str
    attempts: int
    error: str
    delay: float


class ApprovalRequested(EventBase):
    type: Literal["approval_requested"] = "approval_requested"
    call: str
    tool: str
    arguments: JsonObject
    expires_at: float


class ApprovalDecided(EventBase):
    type: Literal["approval_decided"] = "approval_decided"
    call: str
    approved: bool
    by: str
    reason: str


class CallFinished(EventBase):
    type: Literal["call_finished"] = "call_finished"
    report: CallReport


class RunFinished(EventBase):
    type: Literal["run_finished"] = "run_finished"
    result: RunResult


class LateResult(EventBase):
    """A notice: a write reported back after its call had been closed as `unknown`."""

    type: Literal["late_result"] = "late_result"
    call: str
    outcome: str
    summary: str


class RunRepeated(EventBase):
    """A notice: the run was submitted again, and its events lie earlier in the topic."""

    type: Literal["run_repeated"] = "run_repeated"


Event = (
    RunSubmitted
    | TurnStarted
    | TurnRetrying
    | TurnFinished
    | CallRequested
    | CallStarted
    | CallRetrying
    | ApprovalRequested
    | ApprovalDecided
    | CallFinished
    | RunFinished
    | LateResult
    | RunRepeated
)


class EventBatch(Record):
    """Events of one run, in order."""

    kind: Literal["events"] = "events"
    events: tuple[Annotated[Event, Field(discriminator="type")], ...]
