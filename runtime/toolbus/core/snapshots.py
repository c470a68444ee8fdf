"""The records of the `snapshots` topic, and which of them count.

A key is `<conversation key>@<offset>` or `checkpoint@<offset>`. The highest offset wins, so a
former owner that wakes up late overwrites nothing.
"""

from dataclasses import dataclass, field
from typing import Annotated, Literal, NamedTuple

from pydantic import Field

from toolbus.core.state import Conversation
from toolbus.wire.base import DAY, Record

CHECKPOINT = "checkpoint"
# Longer than any former owner is expected to stay frozen.
KEEP_EMPTY_SNAPSHOTS = DAY


class Snapshot(Record):
    """A conversation after the `inbox` record at the key's offset. No state means it expired."""

    kind: Literal["snapshot"] = "snapshot"
    state: Conversation | None = None


class Checkpoint(Record):
    """Every record before the key's offset is in a snapshot, and its commands were sent."""

    kind: Literal["checkpoint"] = "checkpoint"


SNAPSHOTS_SHAPE = Annotated[Snapshot | Checkpoint, Field(discriminator="kind")]


def snapshot_key(name: str, offset: int) -> str:
    return f"{name}@{offset}"


class Stored(NamedTuple):
    offset: int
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
        offset = int(digits)
        versions = self._by_name.setdefault(name, {})
        if value is not None:
            versions[offset] = Stored(offset, value, at)
        else:
            versions.pop(offset, None)
        if not versions:
            del self._by_name[name]

    def latest(self) -> dict[str, Stored]:
        return {name: versions[max(versions)] for name, versions in self._by_name.items()}

    def superseded(self) -> list[str]:
        return [
            snapshot_key(name, offset)
            for name, versions in self._by_name.items()
            for offset in sorted(versions)[:-1]
        ]


def can_forget(empty: Stored, checkpoint: int, now: float) -> bool:
    """Whether an expired conversation's last snapshot can go, once the lower ones have."""
    return empty.offset < checkpoint and empty.at < now - KEEP_EMPTY_SNAPSHOTS
