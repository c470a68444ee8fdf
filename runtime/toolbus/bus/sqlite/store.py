"""The SQLite file: its tables, and every statement run against them."""

import sqlite3
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

from toolbus.bus.base import Delivery, Partition, Span
from toolbus.errors import BusUnavailable, ConfigError
from toolbus.wire.base import MIB
from toolbus.wire.topics import Topic

FILE_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"tbus")

_TABLES = f"""
BEGIN;
CREATE TABLE partitions (
    id INTEGER PRIMARY KEY,
    namespace TEXT NOT NULL, topic TEXT NOT NULL, number INTEGER NOT NULL,
    retention REAL, queue INTEGER NOT NULL,
    start INTEGER NOT NULL DEFAULT 0, next INTEGER NOT NULL DEFAULT 0,
    UNIQUE (namespace, topic, number));
CREATE TABLE records (
    partition INTEGER NOT NULL, offset INTEGER NOT NULL, key TEXT NOT NULL,
    compacted INTEGER NOT NULL, at REAL NOT NULL, value BLOB,
    PRIMARY KEY (partition, offset));
CREATE UNIQUE INDEX one_record_per_key ON records (partition, key) WHERE compacted;
CREATE TABLE commits (
    consumer_group TEXT NOT NULL, partition INTEGER NOT NULL, offset INTEGER NOT NULL,
    PRIMARY KEY (consumer_group, partition));
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FILE_VERSION};
COMMIT;
"""

_FETCH_RECORDS = 500
_FETCH_BYTES = 8 * MIB
_KEEP_TOMBSTONES = 60.0
# The most that `memory://` keeps of a topic that no group commits, such as `events`.
MEMORY_BYTES_PER_PARTITION = 128 * MIB


def _connect(path: str | None) -> sqlite3.Connection:
    db = sqlite3.connect(Path(path).expanduser().absolute() if path else ":memory:", timeout=1)
    try:
        db.execute("PRAGMA locking_mode = EXCLUSIVE")
        (application,), (version,), (tables,) = (
            db.execute(question).fetchone()
            for question in (
                "PRAGMA application_id",
                "PRAGMA user_version",
                "SELECT count(*) FROM sqlite_schema",
            )
        )
        if tables and application != _APPLICATION_ID:
            raise ConfigError(f"{path} is another program's database. Give toolbus its own file.")
        if version > FILE_VERSION:
            raise ConfigError(
                f"{path} has format version {version}, and this release reads up to "
                f"{FILE_VERSION}. Upgrade toolbus."
            )
        db.execute("PRAGMA journal_mode = WAL")
        # A grant that a power cut could undo would let a write run twice.
        db.execute("PRAGMA synchronous = FULL")
        db.executescript("BEGIN EXCLUSIVE; COMMIT" if tables else _TABLES)
    except BaseException:
        db.close()
        raise
    return db


class Store:
    def __init__(self, path: str | None, namespace: str) -> None:
        try:
            self._db = _connect(path)
        except sqlite3.Error as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                raise BusUnavailable(
                    f"{path} is in use by another process. A SQLite bus serves one process: "
                    "stop the other, or use Kafka."
                ) from None
            raise ConfigError(
                f"Cannot use {path} as a bus ({error}). Name a new file in a folder that exists "
                "and can be written to."
            ) from None
        self._namespace, self._in_memory = namespace, path is None
        self._ids: dict[Partition, int] = {}
        self._compacted: set[Partition] = set()
        self.ends: dict[Partition, int] = {}
        self._load()

    def _load(self) -> None:
        for id, topic, number, retention, end in self._db.execute(
            "SELECT id, topic, number, retention, next FROM partitions WHERE namespace = ?",
            [self._namespace],
        ):
            partition = Partition(topic, number)
            self._ids[partition], self.ends[partition] = id, end
            if retention is None:
                self._compacted.add(partition)

    def close(self) -> None:
        self._db.close()

    def create(self, topic: Topic, partitions: int) -> None:
        with self._db:
            self._db.executemany(
                "INSERT INTO partitions (namespace, topic, number, retention, queue) "
                "VALUES (?, ?, ?, ?, ?)",
                [
                    (self._namespace, topic.name, number, topic.retention, topic.queue)
                    for number in range(partitions)
                ],
            )
        self._load()

    def span(self, partition: Partition) -> Span:
        query = "SELECT start, next FROM partitions WHERE id = ?"
        return Span(*self._db.execute(query, [self._ids[partition]]).fetchone())

    def append(self, records: Iterable[tuple[Partition, str, bytes | None]], now: float) -> None:
        ends: dict[Partition, int] = {}
        rows = []
        for partition, key, value in records:
            offset = ends.get(partition, self.ends[partition])
            ends[partition] = offset + 1
            compacted = partition in self._compacted
            rows.append((self._ids[partition], offset, key, compacted, now, value))
        with self._db:
            self._db.executemany("REPLACE INTO records VALUES (?, ?, ?, ?, ?, ?)", rows)
            self._db.executemany(
                "UPDATE partitions SET next = ? WHERE id = ?",
                [(end, self._ids[partition]) for partition, end in ends.items()],
            )
        self.ends.update(ends)

    def fetch(self, partition: Partition, start: int) -> list[Delivery]:
        rows = self._db.execute(
            "SELECT offset, key, value, at FROM records WHERE partition = ? AND offset >= ? "
            "ORDER BY offset LIMIT ?",
            [self._ids[partition], start, _FETCH_RECORDS],
        )
        records, size = [], 0
        for offset, key, value, at in rows:
            records.append(Delivery(partition, offset, key, value, at))
            size += len(value or b"")
            if size > _FETCH_BYTES:
                break
        rows.close()
        return records

    def find(self, partition: Partition, prefix: str, since: float, until: float) -> list[Delivery]:
        rows = self._db.execute(
            "SELECT offset, key, value, at FROM records WHERE compacted AND partition = ? "
            "AND key >= ? AND key < ? AND at BETWEEN ? AND ?",
            [self._ids[partition], prefix, prefix + chr(sys.maxunicode), since, until],
        )
        return [Delivery(partition, *row) for row in rows]

    def committed(self, group: str) -> dict[Partition, int]:
        query = "SELECT partition, offset FROM commits WHERE consumer_group = ?"
        offsets = dict(self._db.execute(query, [group]))
        return {partition: offsets[id] for partition, id in self._ids.items() if id in offsets}

    def commit(self, group: str, offsets: Mapping[Partition, int]) -> None:
        with self._db:
            for partition, offset in offsets.items():
                id = self._ids[partition]
                self._db.execute("REPLACE INTO commits VALUES (?, ?, ?)", [group, id, offset])
                if self._db.execute("SELECT queue FROM partitions WHERE id = ?", [id]).fetchone()[
                    0
                ]:
                    self._drop_before(id, offset)

    def prune(self, now: float) -> None:
        """Apply retention. Unfinished work is kept, however long the process was down."""
        query = "SELECT id, retention, next FROM partitions WHERE NOT queue"
        with self._db:
            for id, retention, end in self._db.execute(query).fetchall():
                if retention is None:
                    self._db.execute(
                        "DELETE FROM records WHERE partition = ? AND value IS NULL AND at < ?",
                        [id, now - _KEEP_TOMBSTONES],
                    )
                    continue
                oldest_kept = self._db.execute(
                    "SELECT offset FROM records WHERE partition = ? AND at >= ? "
                    "ORDER BY offset LIMIT 1",
                    [id, now - retention],
                ).fetchone()
                self._drop_before(id, oldest_kept[0] if oldest_kept else end)
                if self._in_memory:
                    self._cap_size(id)

    def _cap_size(self, id: int) -> None:
        (newest_dropped,) = self._db.execute(
            "SELECT max(offset) FROM (SELECT offset, sum(length(value)) OVER "
            "(ORDER BY offset DESC) AS size FROM records WHERE partition = ?) WHERE size > ?",
            [id, MEMORY_BYTES_PER_PARTITION],
        ).fetchone()
        if newest_dropped is not None:
            self._drop_before(id, newest_dropped + 1)

    def _drop_before(self, id: int, offset: int) -> None:
        self._db.execute("DELETE FROM records WHERE partition = ? AND offset < ?", [id, offset])
        self._db.execute("UPDATE partitions SET start = max(start, ?) WHERE id = ?", [offset, id])
