"""The records of the `snapshots` topic, and which of them count.

A key is `<conversation key>@<position>` or `checkpoint@<position>`. The highest position wins, so a
former owner that wakes up late overwrites nothing. A position is an offset in `inbox`, plus
`GENERATION` for each loss of data that the partition has been through, since offsets may go back
after a loss.
"""

from dataclasses import dataclass, field
from typing import Annotated, Literal, NamedTuple

from pydantic import Field

from toolbus.core.state import Conversation
from toolbus.wire.base import DAY, Record, encode

CHECKPOINT = "checkpoint"
# Longer than any former owner is expected to stay frozen.
KEEP_EMPTY_SNAPSHOTS = DAY
GENERATION = 10**12


class Snapshot(Record):
    """A conversation after the `inbox` record at the key's position. No state means it expired."""

    kind: Literal["snapshot"] = "snapshot"
    state: Conversation | None = None


class Checkpoint(Record):
    """Every record before the key's position is in a snapshot, and its commands were sent."""

    kind: Literal["checkpoint"] = "checkpoint"
    last_record: str | None = None
    """A hash of the record just before the position. If it differs, `inbox` has lost data."""
    total: int = 0
    """The sum of the snapshots' positions, each plus one. If they add up to less, some are lost."""
    upgraded: bool = False
    """A takeover lies before the position, so no aggregator of format version 1 reads on."""


def encode_snapshot(state: Conversation | None) -> bytes:
    return encode(Snapshot(v=2, state=state) if state else Snapshot())


SNAPSHOTS_SHAPE = Annotated[Snapshot | Checkpoint, Field(discriminator="kind")]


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
    """Whether an expired conversation's last snapshot can go, once the lower ones have."""
    return empty.position < checkpoint and empty.at < now - KEEP_EMPTY_SNAPSHOTS
