"""The working copy of a conversation. The fold changes it, and never the state it was given."""

from dataclasses import replace
from typing import Any, Literal, NamedTuple

from toolbus.fold.commands import Command, SendAnswer, SendSignal, StoreBlob
from toolbus.fold.phases import TurnPhase
from toolbus.fold.state import CallState, Conversation, Run, TurnState, Work
from toolbus.fold.switches import Switches
from toolbus.wire.base import FOREVER
from toolbus.wire.events import AddedEvent, Event
from toolbus.wire.ids import blob_reference, nesting_of
from toolbus.wire.inbox import Claim, Lease
from toolbus.wire.signing import nonce_hash
from toolbus.wire.topics import MAX_RECORD_BYTES, Topic
from toolbus.wire.transcript import Entry, Usage
from toolbus.wire.work import Answer, Signal

REMEMBERED_ANSWERS = 16


class Place(NamedTuple):
    """Where and when a record was appended to `inbox`."""

    partition: int
    position: int
    at: float
    legacy: bool = False
    """An aggregator of format version 1 may have folded the record already, and acted on it.
    Folding it again must then give the same ids and grants, so some newer rules do not apply."""
    stores_blobs: bool = False
    """The namespace has `history` and `blobs`. Without them, a snapshot holds the whole history."""
    switches: Switches = Switches()
    record_bytes: int = MAX_RECORD_BYTES
    """The size of the record, or more if that is not known."""


class Draft:
    """Calls and queued runs are shared with the old state: copy one before changing it."""

    __slots__ = ("commands", "conversation", "is_full", "now", "place", "refused")

    def __init__(self, state: Conversation, place: Place, *, is_full: bool = False) -> None:
        self.conversation = state.copy()
        if state.run:
            self.conversation.run = run = state.run.copy()
            run.open_turn, run.calls = run.open_turn and run.open_turn.copy(), run.calls.copy()
        self.place, self.now = place, place.at
        self.is_full = is_full
        """The record does not fit into the conversation, so what it carries must be left out."""
        self.refused = False
        """The record was turned down, and the old state stays as it is."""
        self.commands: list[Command] = []

    def after(self, seconds: float) -> float:
        return self.now + min(seconds, FOREVER)

    @property
    def run(self) -> Run:
        assert self.conversation.run is not None
        return self.conversation.run

    def open_work(self, id: str) -> CallState | TurnState | None:
        """The open turn or call of that id, ready to be changed."""
        run = self.conversation.run
        if run is None:
            return None
        if run.open_turn and run.open_turn.id == id:
            return run.open_turn
        call = run.calls.get(id)
        if call is None or call.output:
            return None
        run.calls[id] = call = call.copy()
        return call

    def open_calls(self) -> list[CallState]:
        """The calls without a result, ready to be changed. A step's calls precede their parent."""
        calls = map(self.open_work, sorted(self.run.calls, key=lambda id: -nesting_of(id)))
        return [call for call in calls if isinstance(call, CallState)]

    def spend(self, usage: Usage) -> None:
        run = self.run
        run.usage += usage
        if link := run.parent_link:
            run.parent_link = replace(link, unreported=link.unreported + usage)

    def end_turn(self) -> None:
        if turn := self.run.open_turn:
            turn.enter(TurnPhase.FINISHED)
            self.run.open_turn = None

    def append(self, entry: Entry) -> None:
        self.conversation.transcript += (entry,)

    def store(self, topic: Topic, data: bytes) -> str:
        """Put a blob into the conversation's folder, and return its reference."""
        state, reference = self.conversation, blob_reference(data, self.now)
        state.has_blobs = True
        self.commands.append(StoreBlob(topic, state.folder, reference, data))
        return reference

    def emit(self, kind: type[Event], of: Run | None = None, /, **fields: Any) -> None:
        """Add the next numbered event of the open run, or of the run `of`."""
        run = of or self.run
        if issubclass(kind, AddedEvent):
            run.added_events += 1
            fields |= {"seq": 0, "after": run.seq, "number": run.added_events}
        else:
            fields["seq"] = run.seq = run.seq + 1
        self.commands.append(kind(run=run.id, stamp=run.stamp, at=self.now, **fields))

    def notify(self, kind: type[Event], run: str, /, **fields: Any) -> None:
        """Add an event without a number, since it belongs to no open run."""
        self.commands.append(kind(run=run, seq=0, at=self.now, **fields))

    def answer(
        self, asker: Claim | Lease, verdict: Literal["granted", "refused", "parked", "stop"]
    ) -> None:
        inquiry = True if isinstance(asker, Claim) and asker.inquiry else None
        signal = Signal(
            id=asker.id, nonce=nonce_hash(asker.nonce), verdict=verdict, inquiry=inquiry
        )
        self.commands.append(SendSignal(asker.worker, signal))

    def tell_sender(self, call: str, nonce: str | None, **fields: Any) -> None:
        """Say whether a decision or a resolution has counted. It has, unless `fields` say not."""
        if nonce:
            self.commands.append(SendAnswer(call, Answer(nonce=nonce, **fields)))
            if not fields:
                self.note_counted(nonce)

    def note_counted(self, nonce: str) -> None:
        if nonce not in (counted := self.conversation.counted or ()):
            self.conversation.counted = (*counted, nonce)[-REMEMBERED_ANSWERS:]

    def stop_worker(self, work: Work) -> None:
        if work.worker and work.nonce:
            signal = Signal(id=work.id, nonce=nonce_hash(work.nonce), verdict="stop")
            self.commands.append(SendSignal(work.worker, signal))
