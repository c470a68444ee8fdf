"""Every input to a conversation. The broker's append time is the only clock they carry."""

from typing import Annotated, Literal

from pydantic import Field, model_validator

from toolbus.wire.agents import AgentSpec
from toolbus.wire.base import JsonObject, Record, Value
from toolbus.wire.ids import RUN_PATTERN, WORK_PATTERN
from toolbus.wire.tools import Route, ToolPolicy
from toolbus.wire.transcript import Attachment, Prefix, Reply, Stop, Usage


class Input(Record):
    id: str = Field(pattern=f"^{WORK_PATTERN}$")
    """The run, turn or call that the record is about."""


class Message(Input):
    """Starts a run, or queues it behind the one in progress."""

    kind: Literal["message"] = "message"
    id: str = Field(pattern=f"^{RUN_PATTERN}$")
    conversation: str
    agent: AgentSpec
    input: str = ""
    attachments: tuple[Attachment, ...] = ()
    context: JsonObject = {}
    repin: bool = False
    """Take the agent's instructions and tools afresh."""
    resumes: str | None = None
    """A failed run to take up from its last turn, instead of adding input."""


class Cancel(Input):
    kind: Literal["cancel"] = "cancel"


class Decision(Input):
    kind: Literal["decision"] = "decision"
    approve: bool
    by: str = Field(default="", max_length=256)
    reason: str = Field(default="", max_length=2000)


class TimerFired(Input):
    kind: Literal["timer"] = "timer"
    epoch: int
    """Counts only while the owner of the timer is still in this epoch."""


class WorkerAddress(Value):
    """Where a worker listens in `signals`."""

    key: str = Field(max_length=128)
    partition: int = Field(ge=0)


class Report(Input):
    """A worker's word on one delivery of a turn or a call."""

    attempt: int
    nonce: str | None = Field(default=None, max_length=64)
    """Drawn for this delivery, and held only in the worker's memory."""


class Claim(Report):
    """Asks to run. Repeated until it is answered, which also keeps an unseen grant alive."""

    kind: Literal["claim"] = "claim"
    nonce: str = Field(max_length=64)
    worker: WorkerAddress
    policy: ToolPolicy | None = None
    """The executor's own view of this call. Where the catalog differed, the stricter wins."""
    arguments: JsonObject | None = None
    """What the executor will run with. Anything but what the model asked for is refused."""


class Lease(Report):
    """Says that the work is still running."""

    kind: Literal["lease"] = "lease"
    nonce: str = Field(max_length=64)
    worker: WorkerAddress
    elapsed: float = 0


class Release(Report):
    """Says that the worker has forgotten its nonce without running the work."""

    kind: Literal["release"] = "release"


class Undeliverable(Report):
    """Says that the bus will never take the request or the call."""

    kind: Literal["undeliverable"] = "undeliverable"
    cause: str


class Plan(Value):
    """What becomes of one call: it is sent by a route under a policy, or answered at once."""

    tool: str
    route: Route | None = None
    policy: ToolPolicy | None = None
    refusal: str | None = None

    @model_validator(mode="after")
    def _sent_or_refused(self) -> "Plan":
        if not self.refusal and not (self.route and self.policy):
            raise ValueError("a plan needs a refusal, or a route and a policy")
        return self


class Turn(Report):
    """The model's reply."""

    kind: Literal["turn"] = "turn"
    reply: Reply
    stop: Stop = "done"
    usage: Usage = Usage()
    plans: tuple[Plan, ...] = ()
    """One for each of the reply's calls."""
    prefix: Prefix | None = None
    """Set when this turn pinned it."""
    streamed: bool = False
    """Whether pieces of its text were sent to `deltas`."""
    output: JsonObject | None = None
    """The structured answer, validated."""
    correction: str | None = None
    """What to tell the model, when its text was not the structured answer that it owed."""

    @model_validator(mode="after")
    def _every_call_is_planned(self) -> "Turn":
        if len(self.plans) != len(self.reply.calls):
            raise ValueError("a turn needs one plan for each call")
        return self


class Published(Report):
    """Says that the turn's calls are in their topics."""

    kind: Literal["published"] = "published"


class TurnFailed(Report):
    kind: Literal["turn_failed"] = "turn_failed"
    reason: str
    message: str
    retry: bool = False
    retry_after: float | None = None
    tried: bool = True
    """False when the worker is sparing a failing provider, and has not called it."""


Outcome = Literal["ok", "error", "invalid", "crashed", "timeout", "interrupted"]
"""It returned; it raised `ToolError`; its arguments were refused; it raised something else; it
ran out of time; its executor had to stop."""


class Result(Report):
    kind: Literal["result"] = "result"
    outcome: Outcome
    content: str = ""
    attachments: tuple[Attachment, ...] = ()
    duration: float = Field(default=0, ge=0)


InboxRecord = (
    Message
    | Cancel
    | Decision
    | TimerFired
    | Claim
    | Lease
    | Release
    | Undeliverable
    | Turn
    | Published
    | TurnFailed
    | Result
)
INBOX_SHAPE = Annotated[InboxRecord, Field(discriminator="kind")]
