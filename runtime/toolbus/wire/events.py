"""What happened in a run, for clients to follow."""

from typing import Annotated, Literal

from pydantic import Field

from toolbus.wire.base import JsonObject, Record, Value
from toolbus.wire.reports import Approval, CallReport, RunResult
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
    parent: str | None = None
    """The call of another agent that started it."""


class TurnStarted(EventBase):
    type: Literal["turn_started"] = "turn_started"
    turn: int
    attempt: int
    model: str


class TurnRetrying(EventBase):
    """The attempt is void: discard its text."""

    type: Literal["turn_retrying"] = "turn_retrying"
    turn: int
    attempt: int
    reason: str
    message: str
    delay: float


class TurnFinished(EventBase):
    type: Literal["turn_finished"] = "turn_finished"
    turn: int
    text: str
    usage: Usage
    streamed: bool = False


class CallRequested(EventBase):
    type: Literal["call_requested"] = "call_requested"
    call: str
    turn: int
    tool: str
    arguments: JsonObject
    parent: str | None = None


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


class CallDelegated(EventBase):
    type: Literal["call_delegated"] = "call_delegated"
    call: str
    child_run: str


class ApprovalRequested(Approval, EventBase):
    """Also for the calls of an agent that this run has called."""

    type: Literal["approval_requested"] = "approval_requested"


class ApprovalClosed(EventBase):
    """A call of an agent that this run has called waits no longer."""

    type: Literal["approval_closed"] = "approval_closed"
    call: str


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


class ConversationDeleted(EventBase):
    """A notice, with the conversation's key as its `run`: forget the runs that began before it."""

    type: Literal["conversation_deleted"] = "conversation_deleted"
    existed: bool = True
    """False if there was nothing left to delete but its runs' events."""


class TextDelta(EventBase):
    """A notice: the next piece of a reply's text."""

    type: Literal["text_delta"] = "text_delta"
    turn: int
    attempt: int
    offset: int
    """Characters of the attempt's text before this piece."""
    text: str


class CallProgress(EventBase):
    """A notice: what a running tool says of itself."""

    type: Literal["call_progress"] = "call_progress"
    call: str
    text: str


Event = (
    RunSubmitted
    | TurnStarted
    | TurnRetrying
    | TurnFinished
    | CallRequested
    | CallStarted
    | CallRetrying
    | CallDelegated
    | ApprovalRequested
    | ApprovalClosed
    | ApprovalDecided
    | CallFinished
    | RunFinished
    | LateResult
    | RunRepeated
    | ConversationDeleted
    | TextDelta
    | CallProgress
)


class EventBatch(Record):
    """Events of one run, in order."""

    kind: Literal["events"] = "events"
    events: tuple[Annotated[Event, Field(discriminator="type")], ...]
