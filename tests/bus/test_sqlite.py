import sqlite3
import time
from contextlib import closing

import pytest

from tests.support.records import Collector, read_topic
from tests.support.waiting import eventually
from toolbus import BusUnavailable, ConfigError
from toolbus.bus import Partition, Span, open_bus
from toolbus.bus.sqlite import store
from toolbus.wire.topics import EVENTS, INBOX


async def opens(url, namespace="test"):
    async with open_bus(url, namespace):
        return True


@pytest.mark.parametrize(
    "url", ["", "memory", "localhost:9092", "kafka://host", "sqlite://", "redis://host:1"]
)
async def test_a_bad_url_lists_the_good_forms(url):
    with pytest.raises(ConfigError, match="kafka://HOST:PORT"):
        await opens(url)


async def test_a_password_in_a_url_is_not_repeated():
    with pytest.raises(ConfigError) as refusal:
        await opens("kafka://ada:hunter2@127.0.0.1:1")
    assert "hunter2" not in str(refusal.value)


async def test_a_scheme_may_be_in_capitals():
    assert await opens("MEMORY://")


async def test_a_namespace_must_suit_a_topic_name():
    with pytest.raises(ConfigError, match="cannot be a namespace"):
        await opens("memory://", "a.b")


async def test_a_file_serves_one_user_at_a_time(tmp_path):
    url = f"sqlite:///{tmp_path}/bus.db"
    for _new_then_existing in range(2):
        async with open_bus(url, "test"):
            with pytest.raises(BusUnavailable, match="in use by another process"):
                await opens(url)


@pytest.mark.parametrize(
    ("statement", "message"),
    [("PRAGMA application_id = 7", "another program's"), ("PRAGMA user_version = 2", "Upgrade")],
)
async def test_a_foreign_or_newer_file_is_left_alone(tmp_path, statement, message):
    path = tmp_path / "bus.db"
    await opens(f"sqlite:///{path}")
    with closing(sqlite3.connect(path)) as db:
        db.execute(statement)
    before = path.read_bytes()

    with pytest.raises(ConfigError, match=message):
        await opens(f"sqlite:///{path}")
    assert path.read_bytes() == before


async def test_a_path_that_cannot_hold_a_database_is_named(tmp_path):
    (tmp_path / "notes.txt").write_text("not a database, " * 100)
    for name in ("notes.txt", "absent/bus.db"):
        with pytest.raises(ConfigError, match=name):
            await opens(f"sqlite:///{tmp_path}/{name}")


async def test_a_queue_drops_what_its_group_has_committed():
    inbox = Partition(INBOX.name, 0)
    async with open_bus("memory://", "test") as bus:
        await bus.create([INBOX], 1)
        for value in (b"done", b"open"):
            await bus.send(inbox, "key", value)
        async with Collector(bus, "group", [INBOX.name]) as member:
            await eventually(lambda: member.records)
            await member.subscription.commit({inbox: 1})

        assert [record.value for record in await read_topic(bus, INBOX.name)] == [b"open"]


def test_retention_drops_old_events_but_never_unfinished_work():
    with closing(store.Store(None, "test")) as file:
        events, inbox = Partition(EVENTS.name, 0), Partition(INBOX.name, 0)
        file.create(EVENTS, 1)
        file.create(INBOX, 1)
        file.append([(events, "old", b"1"), (inbox, "old", b"1")], now=0)
        file.append([(events, "new", b"2")], now=time.time())

        file.prune(time.time())

        assert (file.span(events), file.span(inbox)) == (Span(1, 2), Span(0, 1))


def test_memory_keeps_only_the_newest_events(monkeypatch):
    monkeypatch.setattr(store, "MEMORY_BYTES_PER_PARTITION", 25)
    with closing(store.Store(None, "test")) as memory:
        events = Partition(EVENTS.name, 0)
        memory.create(EVENTS, 1)
        memory.append([(events, "key", b"0123456789")] * 5, now=0)

        memory.prune(0)

        assert [record.offset for record in memory.fetch(events, 0)] == [3, 4]
