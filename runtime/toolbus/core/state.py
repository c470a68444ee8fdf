"""What the aggregator remembers about a conversation. Snapshots store exactly this."""

from dataclasses import dataclass, field
from typing import Literal

from toolbus.wire.base import JsonObject
from toolbus.wire.inbox import Message, Plan, WorkerAddress
from toolbus.wire.reports import CallReport
from toolbus.wire.transcript import CallOutput, Entry, Prefix, Usage

Phase = Literal["queued", "running", "backoff", "parked"]


@dataclass(slots=True, kw_only=True)
class Work:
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


@dataclass(slots=True, kw_only=True)
class ModelWork(Work):
    model: int = 0
    """Its place among the agent's models."""
    ruled_out: tuple[int, ...] = ()
    """Models that have failed this turn in a way that will not pass."""
    replied: bool = False
    """The turn is in, and the worker is publishing its calls."""


@dataclass(slots=True, kw_only=True)
class Call(Work):
    plan: Plan
    arguments: JsonObject
    starts: int = 0
    duration: float | None = None
    approved: bool = False
    decided_by: str | None = None
    in_doubt: bool = False
    """An earlier attempt of this idempotent write may have taken effect."""
    output: CallOutput | None = None
    report: CallReport | None = None


@dataclass(slots=True, kw_only=True)
class Run:
    message: Message
    size: int
    """Bytes that the run holds beside the transcript."""
    seq: int = 0
    turn: int = 0
    deadline: float = 0
    parked_since: float | None = None
    epoch: int = 0
    """Of the deadline's timer."""
    model: ModelWork | None = None
    calls: dict[str, Call] = field(default_factory=dict)
    """The current turn's, in call order."""
    reports: tuple[CallReport, ...] = ()
    """Of earlier turns."""
    usage: Usage = field(default_factory=Usage)
    corrections: int = 0
    """How often the model was told that its structured answer was invalid."""
    overflowed: bool = False
    """A result did not fit into the conversation."""

    @property
    def id(self) -> str:
        return self.message.id


@dataclass(slots=True, kw_only=True)
class Conversation:
    key: str
    transcript: tuple[Entry, ...] = ()
    prefix: Prefix | None = None
    size: int = 0
    """Bytes of the transcript and the prefix."""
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
    expires_at: float = 0
