"""The records of the `snapshots` topic: their keys, and how those of each format version are read.

A key is `<name>@<position>`, and of each name the highest position counts. So a former owner that
wakes up and writes an old snapshot cannot overwrite a newer one.
"""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field
from pydantic_core import from_json, to_json

from toolbus.fold.phases import CallPhase, RunPhase, TurnPhase
from toolbus.fold.state import Conversation, IdleConversation, Snapshot
from toolbus.wire.base import DAY, Decoder, Record

CHECKPOINT = "checkpoint"
# An empty snapshot outranks what a frozen former owner may still write, so it stays this long.
KEEP_EMPTY_SNAPSHOTS = DAY
# A position is `generation * GENERATION + offset`. The generation rises after a loss of data, so
# that positions go on rising although the offsets have gone back.
GENERATION = 10**12


class Checkpoint(Record):
    """Every record before the key's position is in a snapshot, and its commands were sent."""

    kind: Literal["checkpoint"] = "checkpoint"
    last_record: str | None = None
    """A hash of the record just before the position. If it differs, `inbox` has lost data."""
    total: int = 0
    """The sum of the snapshots' positions, each plus one. If they add up to less, some are lost."""
    upgraded: bool = False
    """A takeover lies before the position, so no aggregator of format version 1 reads on."""


SNAPSHOTS_SHAPE = Annotated[Snapshot | Checkpoint, Field(discriminator="kind")]
_decode: Decoder[Snapshot | Checkpoint] = Decoder(SNAPSHOTS_SHAPE)

Kept = Conversation | IdleConversation
"""A conversation in either of the forms in which an owner keeps it."""


def snapshot_key(name: str, position: int) -> str:
    return f"{name}@{position}"


class Stored(NamedTuple):
    position: int
    value: bytes
    at: float


@dataclass
class SnapshotIndex:
    """What a read of one partition has found so far."""

    _by_name: dict[str, dict[int, Stored]] = field(default_factory=dict)

    def add(self, key: str, value: bytes | None, at: float) -> None:
        name, _, digits = key.rpartition("@")
        if not (digits.isascii() and digits.isdigit()):
            return
        position = int(digits)
        versions = self._by_name.setdefault(name, {})
        if value is not None:
            versions[position] = Stored(position, value, at)
        else:
            versions.pop(position, None)
        if not versions:
            del self._by_name[name]

    def latest(self) -> dict[str, Stored]:
        return {name: versions[max(versions)] for name, versions in self._by_name.items()}

    def superseded(self) -> list[str]:
        return [
            snapshot_key(name, position)
            for name, versions in self._by_name.items()
            for position in sorted(versions)[:-1]
        ]


def can_forget(empty: Stored, checkpoint: int, now: float) -> bool:
    """Whether an expired conversation's empty snapshot may be removed from the topic."""
    return empty.position < checkpoint and empty.at < now - KEEP_EMPTY_SNAPSHOTS


def load(kept: Kept | None) -> Conversation | None:
    if not isinstance(kept, IdleConversation):
        return kept
    snapshot = read_snapshot(kept.snapshot)
    assert isinstance(snapshot, Snapshot)
    return snapshot.state


def read_snapshot(value: bytes) -> Snapshot | Checkpoint:
    """Raises `Unreadable` or `NewerFormat`."""
    if not value.startswith(b'{"v":2,'):
        # What cannot be migrated is left to the decoder, which says what is wrong with it.
        with suppress(ValueError, LookupError, TypeError, AttributeError):
            record = from_json(value)
            if record.get("v", 1) == 1:
                _migrate_conversation(record["state"])
                value = to_json(record)
    return _decode(value)


def _migrate_conversation(state: dict[str, Any]) -> None:
    """From format version 1. Its estimates of sizes are ignored, since sizes are now measured."""
    pairs = zip(state.pop("doubts", ()), state.pop("doubted", ()), strict=True)
    state["unknown_writes"] = [{"call": call, "fingerprint": mark} for call, mark in pairs]
    for queued in state.get("queue", ()):
        queued.update(phase=RunPhase.QUEUED, parent_link=queued.pop("upward", None))
    if not (run := state.get("run")):
        return
    run.update(parent_link=run.pop("upward", None), open_turn=run.pop("model", None))
    run["phase"] = RunPhase.AWAITING_RESULTS if run["calls"] else RunPhase.IN_TURN
    if run["open_turn"] and run["open_turn"].pop("replied"):
        run["open_turn"]["phase"] = TurnPhase.PUBLISHING
    for call in run["calls"].values():
        call["child_link"] = call.pop("delegation", None)
        if call.get("output"):
            call["phase"] = CallPhase.FINISHED
        elif call["phase"] == "parked":
            call["phase"] = CallPhase.AWAITING_APPROVAL
        elif call["phase"] == "waiting":
            is_agent = call["child_link"]
            call["phase"] = CallPhase.AWAITING_AGENT if is_agent else CallPhase.AWAITING_STEP
