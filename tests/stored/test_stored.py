"""What every released format stored must open, and its waiting run must finish."""

import asyncio
import json
import shutil
import time
from collections import defaultdict
from pathlib import Path

import pytest

from scripts.record_schemas import schemas
from tests.stored.app import build
from tests.stored.record import record as record_fixture
from tests.stored.records import BY_KIND, assert_read_whole
from tests.support.processes import new_namespace
from tests.support.records import read_topic
from tests.support.waiting import eventually
from toolbus import Runtime
from toolbus.bus import Partition, open_bus
from toolbus.bus.sqlite.store import FILE_VERSION
from toolbus.wire import topics
from toolbus.wire.base import FORMAT_VERSION

HERE = Path(__file__).parent
each_version = pytest.mark.parametrize(
    "fixture", [HERE / f"v{n}" for n in range(1, max(FORMAT_VERSION, FILE_VERSION) + 1)]
)


def stored_records(fixture):
    lines = (fixture / "records.jsonl").read_text(encoding="utf-8").splitlines()
    return [json.loads(line) for line in lines]


@each_version
def test_every_kind_of_record_has_a_version_and_reads_without_loss(fixture):
    values = [each["value"] for each in stored_records(fixture) if each["value"]]
    stored = [json.loads(value) for value in values if value != "rubbish"]
    version = int(fixture.name[1:])
    kinds = {
        kind for kind, record in BY_KIND.items() if record.model_fields["v"].default <= version
    }

    assert {record["kind"] for record in stored} == kinds
    assert max(record["v"] for record in stored) == version
    for record in stored:
        assert_read_whole(record)


async def finish(fixture, monkeypatch, **place):
    monkeypatch.setattr("toolbus.fold.timers.FIRST_LEASE_WAIT", 1.0)
    monkeypatch.setattr("toolbus.fold.timers.SECOND_LEASE_WAIT", 2.0)
    runs, paid = json.loads((fixture / "runs.json").read_text()), []
    agents, served = build(paid)
    async with Runtime(agents, served, **place) as client:

        async def last_run():
            result = await client.get(runs["queued"])
            return result.status != "running" and result

        assert (await client.get(runs["done"])).output == "Hello."
        waiting = await client.get(runs["waiting"])
        assert waiting.status == "awaiting_approval"
        for call in (waiting.calls[3], *(await client.get(waiting.calls[6].child_run)).calls):
            await client.decide(call.id, True)

        assert (await eventually(last_run)).output == "Hello. | Settle up. | Thanks."
        finished = await client.get(runs["waiting"])
        inputs = [(e.text, e.run) for e in await client.history("stored") if e.role == "user"]
        assert inputs == [
            ("Hello.", runs["done"]),
            ("Settle up.", runs["waiting"]),
            ("Thanks.", runs["queued"]),
        ]
        if fixture.name != "v1":
            audited = await client.run("auditor", "And?", conversation="audit")
            assert audited.output == "Audited. | And?"
            assert len(await client.history("audit")) == 10
    assert finished.output == "Hello. | Settle up. | ok | unknown | ok | ok | error | ok"
    assert finished.calls[5].summary == "Wound up: Closed."
    assert paid == ["queued"], "the payment that had begun is not made again"


@each_version
async def test_a_sqlite_file_opens_and_its_run_finishes(fixture, tmp_path, monkeypatch):
    shutil.copy(fixture / "bus.sqlite", tmp_path)
    # Back to the day of the recording, before retention removes its events.
    since, clock = time.time() - json.loads((fixture / "runs.json").read_text())["at"], time.time
    monkeypatch.setattr("time.time", lambda: clock() - since)

    await finish(fixture, monkeypatch, bus=f"sqlite:///{tmp_path}/bus.sqlite")


@pytest.mark.kafka
@each_version
async def test_kafkas_records_and_snapshots_open_and_their_run_finishes(
    fixture, kafka, monkeypatch
):
    namespace, records = new_namespace(), stored_records(fixture)
    async with open_bus(kafka.url, namespace) as bus:
        tool_topics = [topics.tool_topic(each.name) for each in build([])[1]]
        await bus.create([*topics.CORE_TOPICS, *topics.BLOB_TOPICS, *tool_topics], 1)
        await asyncio.gather(
            *(
                bus.send(Partition(r["topic"], 0), r["key"], r["value"] and r["value"].encode())
                for r in records
            )
        )

        await finish(fixture, monkeypatch, bus=kafka.url, namespace=namespace)

        offset = [r["value"] for r in records if r["topic"] == "tool.balance"].index("rubbish")
        letters = {each.key for each in await read_topic(bus, "dead-letters")}
        assert letters == {f"tool.balance:0:{offset}"}


async def test_a_new_recording_has_every_kind_of_record_and_its_run_finishes(tmp_path, monkeypatch):
    fixture = tmp_path / f"v{FORMAT_VERSION}"
    with monkeypatch.context() as patch:
        await record_fixture(fixture, patch)

    test_every_kind_of_record_has_a_version_and_reads_without_loss(fixture)
    await finish(fixture, monkeypatch, bus=f"sqlite:///{fixture}/bus.sqlite")


def enumerations(schema, path=()):
    if isinstance(schema, dict):
        if "enum" in schema:
            yield path, set(schema["enum"])
        for name, part in schema.items():
            yield from enumerations(part, (name,) if path[-1:] == ("$defs",) else (*path, name))
    elif isinstance(schema, list):
        for part in schema:
            yield from enumerations(part, path)


def test_no_enumeration_that_released_readers_know_has_gained_a_value():
    known = json.loads((HERE / "v1" / "enumerations.json").read_text())
    found = defaultdict(set)
    for name, schema in schemas().items():
        # Only aggregators read snapshots, and they are upgraded first.
        for path, values in enumerations(schema) if name != "snapshots.json" else ():
            found[".".join(path)] |= values

    assert {path: sorted(found[path]) for path in known} == known
