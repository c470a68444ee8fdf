"""The transactions that change a store.

Records are stored together with their partition's offset, whose row is locked meanwhile. So any
number of processes can write the same records, and a crash can come at any moment, and still each
record counts once.
"""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import groupby
from typing import TypeVar

import sqlalchemy as sa
from cachetools import LRUCache

from toolbus.bus import Delivery, Span
from toolbus.runs.history import events_in
from toolbus.runs.store import queries, tables
from toolbus.runs.store.database import upsert
from toolbus.runs.store.projection import Row, RunState
from toolbus.runs.store.tables import conversations, offsets, runs
from toolbus.wire.base import MIB
from toolbus.wire.events import AnyEvent, ConversationDeleted, position_of
from toolbus.wire.topics import EVENTS

log = logging.getLogger(__name__)

T = TypeVar("T")

OPEN_RUNS_BYTES = 256 * MIB
RUNS_IN_A_STATEMENT = 500


class OutOfStep(Exception):
    """The store or the log has been replaced, so reading must begin again from the offsets."""


def starts(db: sa.Connection, spans: Mapping[int, Span], seen: Mapping[int, int]) -> dict[int, int]:
    """Return where to read each partition from. `seen` has the offsets from before `spans`."""
    new = [{"number": number, "next": span.start} for number, span in sorted(spans.items())]
    db.execute(upsert(db, offsets).on_conflict_do_nothing(), new)
    found = {}
    for number, (next_offset, at) in _lock(db, spans).items():
        start, end = spans[number]
        if next_offset < start:
            log.warning("The store lacks events that partition %d has already dropped", number)
        if next_offset < start or seen.get(number, 0) > end:
            _move(db, number, next_offset := start, at := None)
        # The last record is read once more, to see that it is still the same.
        found[number] = max(next_offset - (at is not None), start)
    return found


def _lock(db: sa.Connection, numbers: Collection[int]) -> dict[int, tuple[int, float | None]]:
    # Every process locks them in the same order, so no two can wait for each other.
    wanted = sa.select(offsets).where(offsets.c.number.in_(numbers)).order_by(offsets.c.number)
    return {row.number: (row.next, row.at) for row in db.execute(wanted.with_for_update())}


def _move(db: sa.Connection, number: int, next_offset: int, at: float | None) -> None:
    db.execute(offsets.update().where(offsets.c.number == number).values(next=next_offset, at=at))


def rewind(db: sa.Connection, number: int, start: int) -> None:
    """Have the partition read again from its start. What the store has of it stays."""
    _move(db, number, start, None)


class LogReplaced(OutOfStep):
    def __init__(self, number: int) -> None:
        super().__init__(f"partition {number} of events is not the one that it has read")
        self.number = number


class Writer:
    """Remembers the open runs, to spare reading them back. After a failure, use a new one."""

    def __init__(self, positions: Mapping[int, int]) -> None:
        self.positions = dict(positions)
        """The offset of the record that is expected next, in each partition."""
        self._open: LRUCache[str, RunState] = LRUCache(OPEN_RUNS_BYTES, lambda state: state.size)

    def write(self, db: sa.Connection, records: Sequence[Delivery]) -> bool:
        """Store those of the records that the store lacks. Return whether any erased something."""
        events = (event for record in self._lacking(db, records) for event in events_in(record))
        has_erased = False
        for is_erasure, some in groupby(events, lambda each: type(each) is ConversationDeleted):
            if is_erasure:
                has_erased = True
                for deleted in some:
                    self._erase(db, deleted)
            else:
                self._add(db, [event for event in some if position_of(event)])
        return has_erased

    def _lacking(self, db: sa.Connection, records: Sequence[Delivery]) -> list[Delivery]:
        stored = _lock(db, {record.partition.number for record in records})
        lacking, last = [], dict[int, Delivery]()
        for record in records:
            number = record.partition.number
            next_offset, at = stored.get(number, (-1, None))
            if record.offset < self.positions[number]:
                raise LogReplaced(number)
            if number not in last and next_offset < self.positions[number]:
                raise OutOfStep("it has lost what was written to it")
            if record.offset == next_offset - 1 and at not in (None, record.at):
                raise LogReplaced(number)
            if record.offset >= next_offset:
                lacking.append(record)
                last[number] = record
            self.positions[number] = record.offset + 1
        for number, record in last.items():
            _move(db, number, record.offset + 1, record.at)
        return lacking

    def _erase(self, db: sa.Connection, deleted: AnyEvent) -> None:
        found = sa.select(runs.c.run).where(runs.c.key == deleted.run, runs.c.at <= deleted.at)
        _delete(db, erased := db.scalars(found).all())
        for run in erased:
            self._open.pop(run, None)

    def _add(self, db: sa.Connection, events: Sequence[AnyEvent]) -> None:
        ids = list(dict.fromkeys(event.run for event in events))
        known = {run: state for some in _chunks(ids) for run, state in self._load(db, some)}
        states = {run: known.get(run) or RunState(run) for run in ids}
        for event in events:
            if states[event.run].gives_way_to(event):
                states[event.run] = RunState(event.run, replaces_earlier=True)
            states[event.run].add(event)
        _delete(db, [run for run, state in states.items() if state.replaces_earlier])
        rows = defaultdict[str, list[Row]](list)
        for run, state in states.items():
            for table, some in state.take_rows().items():
                rows[table] += some
            if not state.view.final and state.size < OPEN_RUNS_BYTES:
                self._open[run] = state
        _delete(db, [row["run"] for row in rows["runs"] if row["run"] in known], [tables.waits])
        for name, some in rows.items():
            if some:
                db.execute(_insertion(db, getattr(tables, name)), some)

    def _load(self, db: sa.Connection, ids: Sequence[str]) -> Iterator[tuple[str, RunState]]:
        revisions = sa.select(runs.c.run, runs.c.stamp, runs.c.event_count, runs.c.last_at)
        remembered = {run: self._open.pop(run, None) for run in ids}
        unknown = []
        for run, *revision in db.execute(revisions.where(runs.c.run.in_(ids))):
            if (state := remembered[run]) and state.revision == tuple(revision):
                yield run, state
            else:
                unknown.append(run)
        for run, history in queries.histories(db, unknown).items():
            yield run, RunState.stored(run, history)


def _insertion(db: sa.Connection, table: sa.Table) -> sa.Insert:
    if table not in (runs, tables.calls, tables.uses, conversations):
        return table.insert()
    insert, key = upsert(db, table), list(table.primary_key)
    others = {each.name: insert.excluded[each.name] for each in table.c if not each.primary_key}
    is_later = sa.tuple_(insert.excluded.at, insert.excluded.run) > sa.tuple_(
        table.c.at, table.c.run
    )
    return insert.on_conflict_do_update(
        index_elements=key, set_=others, where=is_later if table is conversations else None
    )


def prune(db: sa.Connection, before: float) -> int:
    """Delete some of the runs that ended before that time, and return how many."""
    _lock(db, db.scalars(sa.select(offsets.c.number)).all())
    # A run that has been open and silent for longer than the topic keeps events has lost its end.
    is_over = runs.c.is_finished | (runs.c.last_at < before - (EVENTS.retention or 0))
    old = sa.select(runs.c.run).where(runs.c.at < before, runs.c.last_at < before, is_over)
    _delete(db, found := db.scalars(old.limit(RUNS_IN_A_STATEMENT)).all())
    return len(found)


def _delete(
    db: sa.Connection, ids: Sequence[str], among: Sequence[sa.Table] = tables.OF_RUNS
) -> None:
    for some in _chunks(ids):
        for table in among:
            db.execute(table.delete().where(table.c.run.in_(some)))


def _chunks(items: Sequence[T]) -> Iterator[Sequence[T]]:
    size = RUNS_IN_A_STATEMENT
    return (items[start : start + size] for start in range(0, len(items), size))
