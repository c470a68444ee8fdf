"""One inbox partition's conversations, and how far its records have been folded into them."""

import hashlib
import logging
from collections.abc import Iterable

from toolbus.bus import Delivery, Partition
from toolbus.fold.commands import Command, FoldFailed, Obeyed
from toolbus.fold.draft import Place
from toolbus.fold.state import Conversation
from toolbus.fold.step import Folded, command_for, step
from toolbus.fold.switches import inputs_for
from toolbus.namespace import Namespace
from toolbus.roles.aggregator.checkpoints import Checkpoints
from toolbus.roles.aggregator.snapshots import GENERATION, Checkpoint, Kept, load
from toolbus.wire.base import Unreadable
from toolbus.wire.ids import conversation_key, folder_time
from toolbus.wire.inbox import InboxRecord, Input, PartitionRecord, Takeover, read_inbox
from toolbus.wire.orders import CancelRuns, Order, Switch
from toolbus.wire.topics import INBOX

log = logging.getLogger(__name__)

# A new leader's clock may be behind the old one's, and date a later conversation's folder earlier.
CLOCK_MARGIN = 60.0


class Conversations:
    def __init__(
        self,
        namespace: Namespace,
        partition: Partition,
        checkpoints: Checkpoints,
        conversations: dict[str, Kept],
    ) -> None:
        self.partition, self.by_key = partition, conversations
        self.generation, self.offset = divmod(checkpoints.position, GENERATION)
        self.changed_at: dict[str, int] = {}
        """The conversations that have changed since the checkpoint, and at which position."""
        self._touched: dict[str, None] = {}
        self._namespace, self._checkpoints = namespace, checkpoints
        self._upgraded = checkpoints.latest.upgraded
        self.stores_blobs = checkpoints.latest.stores_blobs
        self._switches = checkpoints.latest.switches
        self._folded_until = 0.0
        """When the last record that this owner has folded was appended."""
        self._last: Delivery | str | None = checkpoints.latest.last_record
        """The record before `offset`, or its hash. It is hashed only when somebody asks."""

    @property
    def position(self) -> int:
        return self.generation * GENERATION + self.offset

    @property
    def last_record(self) -> str | None:
        return _hash(self._last) if isinstance(self._last, Delivery) else self._last

    @property
    def checkpoint(self) -> Checkpoint:
        return Checkpoint(
            last_record=self.last_record,
            upgraded=self._upgraded,
            stores_blobs=self.stores_blobs,
            switches=self._switches,
        )

    def contradicts(self, delivery: Delivery) -> bool:
        """Whether another record now lies where the last one was folded from."""
        is_last = delivery.offset == self.offset - 1
        return is_last and self.last_record not in (None, _hash(delivery))

    def has_passed(self, folder: str) -> bool:
        """Whether the folder's conversation would have begun by now, and any end of it is stored.

        Until an end is checkpointed, its commands may still have to read from the folder.
        """
        has_come = folder_time(folder) < self._folded_until - CLOCK_MARGIN
        return has_come and conversation_key(folder) not in self.changed_at

    def take_touched(self) -> Iterable[str]:
        """The keys of the conversations that have changed since this was last called."""
        touched, self._touched = self._touched, {}
        return touched

    def command_for(self, id: str) -> Command:
        """The command for work that was held back. The next snapshot says that it no longer is."""
        key, last = conversation_key(id), self.position - 1
        if not self._checkpoints.covers(key, last):
            self.changed_at[key] = last
        state = self.by_key[key]
        assert isinstance(state, Conversation)
        place = Place(self.partition.number, last, 0, stores_blobs=self.stores_blobs)
        return command_for(state, id, place)

    def pass_record(self, delivery: Delivery) -> None:
        self.offset, self._last = delivery.offset + 1, delivery
        self._folded_until = delivery.at

    def skip_to(self, offset: int) -> None:
        self.offset, self._last = offset, None

    def read(self, delivery: Delivery) -> InboxRecord | PartitionRecord:
        """Raises `Unreadable` or `NewerFormat`."""
        record = read_inbox(delivery.value)
        if not self._namespace.keyring.admits(record, delivery.value or b""):
            raise Unreadable(f"a {record.kind} must be signed with the aggregator's key")
        if not isinstance(record, Input):
            return record
        if self._namespace.partition(INBOX, record.id) != self.partition:
            raise Unreadable("its conversation belongs on another partition")
        return record

    def fold(
        self, record: InboxRecord | PartitionRecord, delivery: Delivery
    ) -> list[Command] | None:
        """The commands to send, or None if the record had no effect at all."""
        if isinstance(record, Takeover):
            # There is no way back, since conversations refer to their blobs from now on.
            self._upgraded, self.stores_blobs = True, self.stores_blobs or record.stores_blobs
            return None
        if not isinstance(record, Input):
            return self._obey(record, delivery)
        place = self._place(delivery)
        if self._checkpoints.covers(conversation_key(record.id), place.position):
            return None
        return self._step(record, place)

    def _place(self, delivery: Delivery) -> Place:
        position, is_legacy = self.generation * GENERATION + delivery.offset, not self._upgraded
        return Place(
            self.partition.number,
            position,
            delivery.at,
            is_legacy,
            self.stores_blobs,
            self._switches,
            len(delivery.value or b""),
        )

    def _obey(self, order: Order, delivery: Delivery) -> list[Command]:
        if self._switches.is_outdated(order):
            cancelled = dict(self._switches.obeyed).get(order.nonce, 0)
            return [Obeyed(order, delivery.at, cancelled, is_repeat=True)]
        if isinstance(order, Switch):
            self._switches = self._switches.with_switch(order, delivery.at)
        place = self._place(delivery)
        inputs = [
            record
            for key, state in self.by_key.items()
            if isinstance(state, Conversation) and not self._checkpoints.covers(key, place.position)
            for record in inputs_for(state, order)
        ]
        commands = [command for record in inputs for command in self._step(record, place) or ()]
        cancelled = len(inputs) if isinstance(order, CancelRuns) else 0
        if not isinstance(order, Switch):
            self._switches = self._switches.with_obeyed(order, cancelled)
        return [*commands, Obeyed(order, delivery.at, cancelled)]

    def _step(self, record: Folded, place: Place) -> list[Command] | None:
        before = load(self.by_key.get(key := conversation_key(record.id)))
        after, commands = step(before, record, place)
        if commands and isinstance(commands[0], FoldFailed):
            log.error("The fold failed on a record", exc_info=commands[0].error)
        if after is before:
            return commands or None
        if after is None:
            del self.by_key[key]
        else:
            self.by_key[key] = after
        self.changed_at[key], self._touched[key] = place.position, None
        return commands


def _hash(delivery: Delivery) -> str:
    return hashlib.sha256(delivery.value or b"").hexdigest()[:24]
