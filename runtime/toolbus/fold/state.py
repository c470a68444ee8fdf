"""What the aggregator remembers about a conversation. Snapshots store exactly this."""

from dataclasses import dataclass, field
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from toolbus.wire.base import JsonObject, Record, encode
from toolbus.wire.inbox import Message, Plan, WorkerAddress
from toolbus.wire.reports import Approval, CallReport, FinalStatus
from toolbus.wire.tools import ToolPolicy
from toolbus.wire.transcript import CallOutput, Entry, ModelCall, Prefix, Usage

Phase = Literal["queued", "running", "backoff", "parked", "screening", "waiting"]
"""The last two are for a call whose step is being screened, and one that waits for children."""


class Copyable:
    def copy(self) -> Self:
        """The fold copies for each record, and `dataclasses.replace` takes ten times as long."""
        twin = object.__new__(type(self))
        twin.__dict__ = self.__dict__.copy()
        return twin


@dataclass(kw_only=True)
class Work(Copyable):
    """A model call or a tool call. It has at most one timer, which its phase decides."""

    id: str
    attempt: int = 0
    phase: Phase = "queued"
    epoch: int = 0
    """Rises whenever the timer changes, which voids the one before."""
    due: float | None = None
    nonce: str | None = None
    worker: WorkerAddress | None = None
    silent: bool = False
    """The first of a lapse's two timers has fired."""
    failures: int = 0
    lapses: int = 0

    def enter(self, phase: Phase, due: float | None = None) -> None:
        self.phase, self.due = phase, due
        self.nonce = self.worker = None
        self.renew()

    def renew(self) -> None:
        self.epoch += 1
        self.silent = False

    def hold(self, nonce: str, worker: WorkerAddress) -> None:
        self.enter("running")
        self.nonce, self.worker = nonce, worker

    def held_by(self, nonce: str | None) -> bool:
        return self.phase == "running" and self.nonce == nonce

    def awaits(self, attempt: int) -> bool:
        return self.phase == "queued" and self.attempt == attempt


@dataclass(kw_only=True)
class TurnState(Work):
    model: int = 0
    """Its place among the agent's models."""
    ruled_out: tuple[int, ...] = ()
    """Models that have failed this turn in a way that will not pass."""
    replied: bool = False
    """The turn is in, and the worker is publishing its calls."""


@dataclass(frozen=True, slots=True, kw_only=True)
class StepState:
    """A call's latest step."""

    number: int
    state: str
    asked: tuple[ModelCall, ...]
    """Its calls, until they are screened."""
    children: tuple[str, ...] = ()
    first_attempt: int
    """Reports of attempts before this one are about an earlier step."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ChildLink:
    """The run that a call to an agent started."""

    run: str
    reports: int = 0
    waiting: tuple[Approval, ...] = ()


@dataclass(kw_only=True)
class CallState(Work):
    plan: Plan
    arguments: JsonObject
    starts: int = 0
    duration: float | None = None
    approved: bool = False
    decided_by: str | None = None
    decision_reason: str | None = None
    note: str | None = None
    """For the approver."""
    parked_at: float = 0
    requested_at: float = 0
    queued_at: float = 0
    waited: float | None = None
    parent: str | None = None
    step: StepState | None = None
    delegation: ChildLink | None = None
    granted: tuple[str, ...] = ()
    """The nonces of the latest attempts, if the call is safe to repeat. Any of them may succeed."""
    inquiries: tuple[str, ...] = ()
    """The nonces of the latest inquiries, so that a repeat of one is not counted again."""
    loss_counted: bool = False
    """It was sent again after a lost worker, so the next inquiry is no sign of another."""
    in_doubt: bool = False
    """An earlier attempt of this idempotent write may have taken effect."""
    output: CallOutput | None = None
    report: CallReport | None = None

    @property
    def approval(self) -> Approval:
        """While it is parked."""
        return Approval(
            call=self.id,
            tool=self.plan.tool,
            arguments=self.arguments,
            expires_at=self.due or 0,
            note=self.note,
        )


def policy_of(call: CallState) -> ToolPolicy:
    assert call.plan.policy is not None
    return call.plan.policy


@dataclass(frozen=True, slots=True, kw_only=True)
class ParentLink:
    """What a run that another agent started has told it so far."""

    reports: int = 0
    unreported: Usage = field(default_factory=Usage)
    waiting: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class RunEnd:
    status: FinalStatus
    reason: str | None = None
    message: str | None = None
    output: str | JsonObject | None = None


@dataclass(kw_only=True)
class Run(Copyable):
    message: Message
    stamp: int = 0
    submitted_at: float
    seq: int = 0
    added_events: int = 0
    turn: int = 0
    deadline: float = 0
    parked_since: float | None = None
    epoch: int = 0
    """Of the deadline's timer."""
    model: TurnState | None = None
    calls: dict[str, CallState] = field(default_factory=dict)
    """The current turn's and their children, in the order in which they were made."""
    reports: tuple[CallReport, ...] = ()
    """Of earlier turns."""
    usage: Usage = field(default_factory=Usage)
    corrections: int = 0
    """How often the model was told that its structured answer was invalid."""
    overflowed: bool = False
    """A result did not fit into the conversation."""
    stepped: bool = False
    """One of its calls has taken a step."""
    upward: ParentLink | None = None
    end: RunEnd | None = None
    """Set once the run is over, while it waits to hear what its cancelled work has used."""
    awaited: tuple[tuple[str, int], ...] = ()
    """The ids of that work, each with the number of the last report that it has made."""

    @property
    def id(self) -> str:
        return self.message.id


class IdleConversation(NamedTuple):
    """A conversation with no run, kept as its snapshot, which takes a fraction of the memory."""

    key: str
    expires_at: float
    snapshot: bytes


@dataclass(kw_only=True)
class Conversation(Copyable):
    key: str
    folder: str
    """Of its blobs. A conversation that takes the name later gets another."""
    tenant: str | None = None
    transcript: tuple[Entry, ...] = ()
    prefix: Prefix | None = None
    run: Run | None = None
    queue: tuple[Run, ...] = ()
    finished: tuple[str, ...] = ()
    """The latest runs' ids, to know a repeated submit."""
    resumable: str | None = None
    """The last run, if it failed."""
    rejection: str | None = None
    """Why the provider turned down the end of the transcript, if it did."""
    doubts: tuple[str, ...] = ()
    """The latest calls that were closed as `unknown`, whose results may still come."""
    doubted: tuple[str, ...] = ()
    """Their fingerprints. Making such a call again needs approval."""
    children: tuple[str, ...] = ()
    """Keys of the latest conversations that it started, to delete them with it."""
    stamps: tuple[str, ...] = ()
    """Of the latest messages and deletions. The bus may repeat one after a deletion, and it must
    not then be taken for a new one."""
    deleted: bool = False
    """Nothing but `stamps` is left. The next message begins a new conversation."""
    closed: str | None = None
    """Why its history could not be kept. It then refuses every message until it is deleted."""
    expires_at: float = 0
    snapshot_bytes: Annotated[SkipJsonSchema[int], Field(exclude=True)] = field(
        default=0, compare=False
    )
    """The size of its snapshot, or 0 if that has not been measured yet. It is not stored."""


class Snapshot(Record):
    """A conversation after the `inbox` record at the key's position. No state means it expired."""

    kind: Literal["snapshot"] = "snapshot"
    state: Conversation | None = None


def encode_snapshot(state: Conversation | None) -> bytes:
    return encode(Snapshot(v=2, state=state) if state else Snapshot())
