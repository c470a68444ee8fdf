"""What the aggregator remembers about a conversation.

Snapshots store exactly these fields. To rename or remove one that a release has stored, extend the
migration in `roles/aggregator/snapshots.py`.
"""

from dataclasses import dataclass, field
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from toolbus.fold.phases import CallPhase, RunPhase, TurnPhase, advance
from toolbus.wire.base import JsonObject, Record, encode, tenant_of
from toolbus.wire.history import Mark, Past
from toolbus.wire.inbox import Decision, Message, Plan, Resolution, StartedJob, WorkerAddress
from toolbus.wire.reports import CallReport, Origin, Wait, WaitKind
from toolbus.wire.sharing import INTERACTIVE, Share
from toolbus.wire.tools import ToolDefinition, ToolPolicy
from toolbus.wire.transcript import CallOutput, Entry, ModelCall, Prefix, Usage


class Copyable:
    def copy(self) -> Self:
        """The fold copies for each record, and `dataclasses.replace` takes ten times as long."""
        twin = object.__new__(type(self))
        twin.__dict__ = self.__dict__.copy()
        return twin


@dataclass(kw_only=True)
class Work(Copyable):
    """What turns and calls have in common: attempts, a lease, and at most one timer."""

    id: str
    attempt: int = 0
    epoch: int = 0
    due: float | None = None
    """When the current phase runs out, on the bus's clock."""
    nonce: str | None = None
    """The nonce of the worker that has the lease, if one has."""
    worker: WorkerAddress | None = None
    silent: bool = False
    """The first of the lease's two timers has fired, and no renewal has come since."""
    second_timer_by: float | None = None
    """If the second timer comes later than this, the bus was down while it was on its way."""
    failures: int = 0
    lapses: int = 0
    """How many workers were lost while they had this work."""

    def reset(self, due: float | None) -> None:
        self.due = due
        self.nonce = self.worker = None
        self.replace_timer()

    def replace_timer(self) -> None:
        """A new epoch makes the fold ignore the old timer, should it still fire."""
        self.epoch += 1
        self.silent, self.second_timer_by = False, None

    def is_granted_to(self, nonce: str | None) -> bool:
        return nonce is not None and self.nonce == nonce


@dataclass(kw_only=True)
class TurnState(Work):
    phase: TurnPhase = TurnPhase.NEW
    model: int = 0
    """0 for the agent's model, 1 for its first fallback, and so on."""
    ruled_out: tuple[int, ...] = ()
    """The models that have failed this turn in a way that will not pass."""
    whole: bool = False
    """Its requests carry the model's whole view, since a worker could not read it by reference."""
    compactions: int = 0
    """The number of this attempt's last report on compaction."""
    queued_at: float | None = None

    def enter(self, phase: TurnPhase, due: float | None = None) -> None:
        self.phase = advance(self.phase, phase)
        self.reset(due)

    def is_queued(self, attempt: int) -> bool:
        return self.phase is TurnPhase.QUEUED and self.attempt == attempt


@dataclass(frozen=True, slots=True, kw_only=True)
class StepState:
    """A call's latest step."""

    number: int
    state: str
    """What the tool wants to be given when it is called again."""
    asked: tuple[ModelCall, ...]
    """The step's calls, until they are screened."""
    children: tuple[str, ...] = ()
    """The ids of those calls, once they are screened."""
    first_attempt: int
    """A report about an attempt before this one belongs to an earlier step."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ChildLink:
    """What a call to a sub-agent knows of that agent's run."""

    run: str
    reports: int = 0
    """The number of the last report from that run."""
    waiting: tuple[Wait, ...] = ()
    is_paused: bool | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class OpenEdit:
    """An approver's edit that has not passed every check yet."""

    nonce: str | None
    """By this the approver is told whether it has."""
    approval_due: float
    """When the approval runs out, should the edit be refused."""


@dataclass(kw_only=True)
class CallState(Work):
    phase: CallPhase = CallPhase.NEW
    plan: Plan
    arguments: JsonObject
    starts: int = 0
    """How often the tool has begun to run. An attempt that is only parked is no start."""
    duration: float | None = None
    approved: bool = False
    decided_by: str | None = None
    decision_reason: str | None = None
    asked_arguments: JsonObject | None = None
    """The model's arguments, if `arguments` are an approver's."""
    edit: OpenEdit | None = None
    next_decision: Decision | None = None
    """The first decision that came while an edit was open. It counts if the edit is refused."""
    decisions: tuple[str, ...] = ()
    """The nonces of the latest decisions, so that a repeat of one cannot count after an edit."""
    parked_for: WaitKind = "approval"
    note: str | None = None
    parked_at: float = 0
    job: StartedJob | None = None
    """Once this is set the tool never runs again, and any further attempt only guards a result."""
    job_attempt: int = 0
    """The attempt that the call had reached when the job was reported."""
    resolution: Resolution | None = None
    """The first answer from outside, while it waits for the job's report or the tool's guards."""
    resolved_by: str | None = None
    requested_at: float = 0
    queued_at: float = 0
    first_due: float | None = None
    """While it is handed back: when its time in the queue runs out."""
    version: str | None = None
    """The version of the executor that last took it up. An approval is for that version."""
    waited: float | None = None
    parent: str | None = None
    """The call whose step made this one."""
    step: StepState | None = None
    child_link: ChildLink | None = None
    granted: tuple[str, ...] = ()
    """For a repeatable call, the nonces of its latest attempts. Any of them may still succeed."""
    inquiries: tuple[str, ...] = ()
    """The nonces of the latest inquiries, so that a repeat of one is not counted again."""
    loss_counted: bool = False
    """The last lost worker is in `lapses` already, so the next inquiry must not count it again."""
    in_doubt: bool = False
    """An earlier attempt of this write may have taken effect."""
    output: CallOutput | None = None
    """Once it is finished: what the model is told."""
    report: CallReport | None = None
    """Once it is finished: what the caller is told."""

    def enter(self, phase: CallPhase, due: float | None = None) -> None:
        self.phase, self.first_due = advance(self.phase, phase), None
        self.reset(due)

    def is_queued(self, attempt: int) -> bool:
        return self.phase is CallPhase.QUEUED and self.attempt == attempt

    @property
    def policy(self) -> ToolPolicy:
        """Only a call that screening has answered lacks one."""
        assert self.plan.policy is not None
        return self.plan.policy

    @property
    def is_repeatable(self) -> bool:
        return self.policy.repeatable or self.job is not None

    def is_parked_for(self, *kinds: WaitKind) -> bool:
        return self.phase is CallPhase.PARKED and self.parked_for in kinds

    @property
    def wait(self) -> Wait:
        """What those who must act are shown while the call is parked."""
        return Wait(
            kind=self.parked_for,
            call=self.id,
            tool=self.plan.tool,
            arguments=self.arguments,
            expires_at=self.due or 0,
            note=self.note,
            version=self.version,
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class ParentLink:
    """What a sub-agent's run has told the calling run so far."""

    reports: int = 0
    unreported: Usage = field(default_factory=Usage)
    waiting: tuple[str, ...] = ()
    """Stands for the calls that it last reported as parked."""
    is_paused: bool | None = None


@dataclass(frozen=True, slots=True)
class RunEnd:
    reason: str | None = None
    """A `RunReason`, or one that a newer worker has given. None means that the run completed."""
    message: str | None = None
    output: str | JsonObject | None = None


@dataclass(kw_only=True)
class Run(Copyable):
    message: Message
    phase: RunPhase = RunPhase.NEW
    stamp: int = 0
    submitted_at: float
    seq: int = 0
    """The number of its last event."""
    added_events: int = 0
    turn: int = 0
    deadline: float = 0
    parked_since: float | None = None
    """Since when it has been paused or had a parked call. The deadline moves back by that wait."""
    epoch: int = 0
    """The epoch of the deadline's timer."""
    open_turn: TurnState | None = None
    calls: dict[str, CallState] = field(default_factory=dict)
    """The calls of the current turn and of their steps, in the order in which they were made."""
    reports: tuple[CallReport, ...] = ()
    """The reports on the calls of earlier turns, unless they are stored."""
    stored_reports: str | None = None
    """The reference of the newest blob with such reports."""
    stored_writes: tuple[CallReport, ...] = ()
    """The first writes among those, in short, for a calling agent to hear of if this run fails."""
    new_conversation: bool = False
    behind: str | None = None
    """The run that was in progress when this one was submitted."""
    joined: tuple["Run", ...] = ()
    """The runs whose messages have steered this one. They end with it."""
    earlier_agents: tuple[str, ...] = ()
    """The agents that have handed it on. `message` has the current one."""
    summary_failed: bool = False
    summary_failed_on: int = 0
    """The last of the agent's models in whose turn it has failed. A later one may still try."""
    usage: Usage = field(default_factory=Usage)
    waited: float = 0
    """Seconds for which its turns have waited for a model worker."""
    pool: str | None = None
    """That of the worker which took its latest turn. A client of format version 1 names none."""
    corrections: int = 0
    """How often the model was told that its structured answer was invalid."""
    overflowed: bool = False
    """The conversation has become full, so the run takes no further turn."""
    stepped: bool = False
    """One of its calls has taken a step."""
    parent_link: ParentLink | None = None
    end: RunEnd | None = None
    """How it has ended, while it is in the phase `ENDING`."""
    awaited: tuple[tuple[str, int], ...] = ()
    """In that phase: the work that has yet to say what it used, each with its last report."""

    @property
    def id(self) -> str:
        return self.message.id

    @property
    def needs_version_2(self) -> bool:
        """Whether a model worker of format version 1 would get the run's tools or guards wrong."""
        message = self.message
        return bool(message.options or message.agent.needs_version_2 or self.earlier_agents)

    @property
    def share(self) -> Share:
        message = self.message
        priority = message.priority or INTERACTIVE
        return Share(priority, tenant_of(message.context), message.agent.name)

    @property
    def origin(self) -> Origin:
        message = self.message
        return message.origin or Origin(
            run=message.id, conversation=message.conversation, tenant=tenant_of(message.context)
        )

    @property
    def is_paused(self) -> bool:
        """Whether it waits for a paused agent, which may be one that it has called."""
        if self.open_turn and self.open_turn.phase is TurnPhase.PAUSED:
            return True
        return any(call.child_link and call.child_link.is_paused for call in self.calls.values())

    def enter(self, phase: RunPhase) -> None:
        self.phase = advance(self.phase, phase)


@dataclass(frozen=True, slots=True)
class UnknownWrite:
    """A call that ended as `unknown`. Its result may still come, and a repeat needs approval."""

    call: str
    fingerprint: str


@dataclass(kw_only=True)
class Conversation(Copyable):
    key: str
    folder: str
    """The folder that holds its blobs. A later conversation of the same name gets another."""
    tenant: str | None = None
    past: Past = field(default_factory=Past)
    transcript: tuple[Entry, ...] = ()
    """The entries after `past`."""
    marks: tuple[Mark, ...] = ()
    """Those that hold for `transcript`. The last one holds for the next turn."""
    prefix: Prefix | None = None
    """The pinned prefix, until it is stored."""
    tokens: int | None = None
    """The size of the model's view up to its last reply, if the provider has reported it."""
    is_unguarded: bool = False
    """The transcript begins with an import, which no turn has shown to the guards yet."""
    has_blobs: bool = False
    has_stored_results: bool = False
    run: Run | None = None
    queue: tuple[Run, ...] = ()
    finished: tuple[str, ...] = ()
    """The ids of the latest finished runs, by which a repeated submit is recognised."""
    resumable: str | None = None
    """The id of the last run, if it failed and can be retried."""
    resumable_message: Message | None = None
    """That run's message, if it has restrictions or an agent that a retry would not bring."""
    earlier_guards: tuple[str, ...] | None = None
    """From a hand-off until the next reply: the result guards of the agent that made it."""
    changed_tools: tuple[ToolDefinition, ...] | None = None
    """Until the next reply: the definitions to pin in place of versions that are gone."""
    rejection: str | None = None
    """Why the provider rejected the end of the transcript, if it did."""
    unknown_writes: tuple[UnknownWrite, ...] = ()
    children: tuple[str, ...] = ()
    """The keys of its latest sub-agents' conversations, which are deleted with it."""
    stamps: tuple[str, ...] = ()
    """Marks the latest messages and deletions. If the bus repeats one after a deletion, it must not
    be taken for a new one."""
    counted: tuple[str, ...] | None = None
    """The nonces of the latest answers that have counted, so that a repeat is not called late."""
    deleted: bool = False
    """Nothing but `stamps` is left. The next message begins a new conversation."""
    closed: str | None = None
    """Why its history could not be kept. It then refuses every message until it is deleted."""
    idle: float | None = None
    """For how many seconds its last run's agent keeps it without a message."""
    expires_at: float = 0
    allowance: int | None = field(default=None, compare=False)
    """While it is small: how many bytes of records it can take before it is measured again. It is
    stored, so that a replay measures at the same records."""
    snapshot_bytes: Annotated[SkipJsonSchema[int], Field(exclude=True)] = field(
        default=0, compare=False
    )
    """The size of its snapshot, or 0 if that has not been measured yet. It is not stored."""


class IdleConversation(NamedTuple):
    """A conversation with no run, kept as its snapshot, which takes a fraction of the memory."""

    key: str
    folder: str
    expires_at: float
    snapshot: bytes


class Snapshot(Record):
    """A conversation after the record at the key's position. Without a state, it is gone."""

    kind: Literal["snapshot"] = "snapshot"
    state: Conversation | None = None
    held: tuple[str, ...] | None = None
    """The ids of its queued turn or calls that were held back, which the next owner must send."""


def encode_snapshot(state: Conversation | None, held: tuple[str, ...] = ()) -> bytes:
    return encode(Snapshot(v=2, state=state, held=held or None) if state else Snapshot())
