"""The working copy that one step of the fold changes, which keeps the step itself pure."""

from dataclasses import replace
from typing import Any, Literal

from toolbus.core.commands import Command, SendSignal
from toolbus.core.state import Call, Conversation, ModelWork, Run, Work
from toolbus.wire.base import MIB, Value, encode
from toolbus.wire.events import Event
from toolbus.wire.inbox import Claim, Lease
from toolbus.wire.signing import veiled
from toolbus.wire.transcript import Entry, Usage
from toolbus.wire.work import Signal

# A snapshot, a model request and a run's last event must each fit in one record.
MAX_CONVERSATION_BYTES = 7 * MIB


def size_of(value: Value | None) -> int:
    return len(encode(value)) if value else 0


class Draft:
    """Calls and queued runs are shared with the old state: copy one before changing it."""

    __slots__ = ("commands", "conversation", "now", "partition")

    def __init__(self, state: Conversation, now: float, partition: int) -> None:
        self.conversation = state.copy()
        if state.run:
            self.conversation.run = run = state.run.copy()
            run.model, run.calls = run.model and run.model.copy(), run.calls.copy()
        self.now = now
        self.partition = partition
        self.commands: list[Command] = []

    @property
    def run(self) -> Run:
        assert self.conversation.run is not None
        return self.conversation.run

    def open_work(self, id: str) -> Call | ModelWork | None:
        """The open turn or call of that id, ready to be changed."""
        run = self.conversation.run
        if run is None:
            return None
        if run.model and run.model.id == id:
            return run.model
        call = run.calls.get(id)
        if call is None or call.output:
            return None
        run.calls[id] = call = call.copy()
        return call

    def open_calls(self) -> list[Call]:
        """Children come before their parents."""
        calls = map(self.open_work, sorted(self.run.calls, key=lambda id: -id.count("-")))
        return [call for call in calls if isinstance(call, Call)]

    def has_room(self, size: int) -> bool:
        state = self.conversation
        held = state.run.size if state.run else 0
        for run in state.queue:
            held += run.size
        return state.size + held + size <= MAX_CONVERSATION_BYTES

    def spend(self, usage: Usage) -> None:
        run = self.run
        run.usage += usage
        if run.upward:
            run.upward = replace(run.upward, unreported=run.upward.unreported + usage)

    def append(self, entry: Entry) -> None:
        self.conversation.transcript += (entry,)
        self.conversation.size += size_of(entry)

    def emit(self, kind: type[Event], of: Run | None = None, /, **fields: Any) -> None:
        run = of or self.run
        run.seq += 1
        self.commands.append(kind(run=run.id, seq=run.seq, at=self.now, **fields))

    def notify(self, kind: type[Event], run: str, /, **fields: Any) -> None:
        self.commands.append(kind(run=run, seq=0, at=self.now, **fields))

    def answer(
        self, asker: Claim | Lease, verdict: Literal["granted", "refused", "parked", "stop"]
    ) -> None:
        signal = Signal(id=asker.id, nonce=veiled(asker.nonce), verdict=verdict)
        self.commands.append(SendSignal(asker.worker, signal))

    def stop_holder(self, work: Work) -> None:
        if work.worker and work.nonce:
            signal = Signal(id=work.id, nonce=veiled(work.nonce), verdict="stop")
            self.commands.append(SendSignal(work.worker, signal))
