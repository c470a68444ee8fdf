import json
from pathlib import Path

import jsonschema_rs
import pytest
import yaml

from scripts import generate
from scripts.record_schemas import ANY_TOOL, COMMON, SHAPES, file_of
from tests.support.waiting import eventually, next_event
from toolbus import Agent, Context, Runtime, tool
from toolbus.bus import Partition
from toolbus.bus.sqlite import SqliteBus
from toolbus.testing import ScriptedModel, call
from toolbus.wire.topics import BLOB_TOPICS, CORE_TOPICS, INBOX

SCHEMAS = generate.ROOT / "schemas"


def meaning(path, text):
    if path.suffix == ".yaml":
        return list(yaml.safe_load_all(text))
    return json.loads(text) if path.suffix == ".json" else text


def validator(topic):
    def load(name):
        return json.loads((SCHEMAS / name).read_bytes())

    return jsonschema_rs.validator_for(
        load(file_of(topic)), base_uri="file:///", retriever=lambda uri: load(COMMON)
    )


def test_the_generated_files_are_current():
    wanted = {path: meaning(path, text) for path, text in generate.wanted().items()}
    present = filter(Path.exists, generate.existing() | wanted.keys())
    found = {path: meaning(path, path.read_text("utf-8")) for path in present}

    stale = [path.name for path in wanted | found if wanted.get(path) != found.get(path)]
    assert not stale, "Run `make generate`."


def test_every_topic_has_a_schema():
    assert set(SHAPES) == {*CORE_TOPICS, *BLOB_TOPICS, ANY_TOOL}


async def test_the_records_of_a_real_run_fit_their_schemas(monkeypatch):
    sent = []
    send = SqliteBus.send

    def recording(bus, partition, key, value):
        if value is not None:
            sent.append((partition.topic, json.loads(value)))
        return send(bus, partition, key, value)

    monkeypatch.setattr(SqliteBus, "send", recording)

    @tool(effect="irreversible")
    def pay(euros: int, context: Context) -> str:
        context.progress("Paying.")
        return "paid"

    @tool(effect="read", offload_above=5000)
    def dump() -> str:
        # A blob may be any text. This one is JSON, as all else that is recorded here.
        return json.dumps("row " * 2000)

    def parked_snapshot():
        return any(topic == "snapshots" and "parked" in str(record) for topic, record in sent)

    model = ScriptedModel(
        [call("pay", euros=1), call("pay", euros="x"), call("nope")], call("dump"), "Done."
    )
    async with Runtime(
        [Agent("a", model=model, tools=[pay, dump], instructions="Pay. " * 1000)]
    ) as client:
        handle = await client.submit("a", "go", context={"user": "Ada"})
        request = await next_event(handle, "approval_requested")
        await send(client._bus, Partition(INBOX.name, 0), "key", b"not a record")
        await eventually(parked_snapshot)
        await client.decide(request.call, True)
        assert (await handle.result()).status == "completed"
        await client.fork(handle.conversation, to="fork")

    assert {file_of(topic) for topic, _ in sent} == {file_of(topic.name) for topic in SHAPES}
    for topic, record in sent:
        validator(topic).validate(record)


@pytest.mark.parametrize(
    "change", [{"id": "no id"}, {"kind": "other"}, {"agent": {"name": "a"}}, {"input": 1}]
)
def test_a_broken_record_does_not_fit(change):
    agent = {"name": "a", "model": {"name": "openai:any"}}
    message = {"kind": "message", "id": f"{0:020}-{0:012}", "conversation": "c", "agent": agent}

    assert validator(INBOX.name).is_valid(message)
    assert not validator(INBOX.name).is_valid(message | change)
