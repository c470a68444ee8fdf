"""What a model worker remembers of histories: enough to read none, and no more than its limit."""

import gc
import json
import tracemalloc
from types import SimpleNamespace

import pytest

from tests.conversations.library import read, reader, said, story
from toolbus.blobs.history import HistoryBlobs
from toolbus.providers.anthropic_messages.request import build_request
from toolbus.providers.base import Prompt
from toolbus.providers.requests import encoded
from toolbus.roles.model_worker import views
from toolbus.testing import ScriptedModel, call
from toolbus.wire.agents import ModelSpec
from toolbus.wire.base import MIB
from toolbus.wire.history import Past, StoredPrefix
from toolbus.wire.tools import ToolDefinition
from toolbus.wire.transcript import Bundle, CallOutput, ModelCall, Prefix, Reply, UserMessage

MODEL = ModelSpec(name="anthropic:claude-test")
NO_TOOLS = Prefix(agent="agent", instructions="", tools=())


def turn(number, calls, content):
    asked = [
        ModelCall(provider_id=f"call_{n}", name="add", arguments={"n": n}) for n in range(calls)
    ]
    blocks = [
        {"type": "tool_use", "id": each.provider_id, "name": "add", "input": each.arguments}
        for each in asked
    ]
    results = [
        CallOutput(call=f"{number}.{n}", tool="add", status="ok", content=f"{n} {content}")
        for n in range(calls)
    ]
    reply = Reply(model=MODEL.name, raw=json.dumps(blocks), calls=asked)
    return UserMessage(text=f"Message {number}."), reply, Bundle(results=results)


def send(prefix, entries):
    encoded(build_request(Prompt(model=MODEL, prefix=prefix, transcript=entries)))


def first_request(number):
    return SimpleNamespace(folder=str(number), view=SimpleNamespace(past=Past()))


def memory_left_by(step, times):
    step(-1)
    tracemalloc.start()
    try:
        for number in range(times):
            step(number)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()


@pytest.fixture
async def small_cache(runtime, monkeypatch):
    monkeypatch.setattr(views, "ENTRIES_CACHE_BYTES", MIB)
    monkeypatch.setattr(views, "RECORDS_CACHE_BYTES", MIB)
    async with runtime(ScriptedModel(reader), read) as client:
        return views.Views(client._reader.namespace)


@pytest.mark.parametrize(
    ("calls", "content"),
    [(30, ""), (1, "x" * 50_000), (1, "“x” " * 10_000), (1, json.dumps([{"a": 1}] * 5000))],
    ids=["small parts", "plain text", "wide text", "JSON as text"],
)
async def test_histories_take_about_as_much_memory_as_the_limit_says(small_cache, calls, content):
    def take_turn(number):
        send(NO_TOOLS, entries := turn(number, calls, content))
        small_cache.expect(first_request(number), entries)

    assert 0.3 * MIB < memory_left_by(take_turn, 100) < 1.5 * MIB


async def test_prefixes_take_about_as_much_memory_as_the_limit_says(small_cache):
    def pin(number):
        tools = [
            ToolDefinition(
                name=f"tool_{n}",
                description="Looks a name up.",
                input_schema={"type": "object", "properties": {"name": {"type": "string"}}},
            )
            for n in range(20)
        ]
        prefix = Prefix(agent="agent", instructions=f"For user {number}.", tools=tools)
        send(prefix, [UserMessage(text="Hello.")])
        small_cache.keep(StoredPrefix(prefix=prefix))

    assert 0.3 * MIB < memory_left_by(pin, 100) < 1.5 * MIB


async def test_short_conversations_leave_nothing_behind(small_cache):
    def take_turn(number):
        small_cache.expect(first_request(number), turn(number, 4, ""))

    assert memory_left_by(take_turn, 100) < 10_000


@pytest.fixture
def segment_reads(monkeypatch):
    reads, entries = [], HistoryBlobs.entries

    def counted(self, *arguments):
        reads.append(arguments)
        return entries(self, *arguments)

    monkeypatch.setattr(HistoryBlobs, "entries", counted)
    return reads


async def test_the_worker_of_the_turn_before_reads_no_segment(runtime, segment_reads):
    def model(seen):
        return "Read." if seen.turn else call("read", number=0, chars=int(seen.input))

    async with runtime(ScriptedModel(model), read) as client:
        for chars in [*[10] * 10, *range(2500, 4500, 100), 9000, 10]:
            assert (await client.run("agent", str(chars), conversation="c")).output == "Read."

    assert not segment_reads


async def test_a_history_that_is_larger_than_the_cache_is_read_whole(
    runtime, monkeypatch, segment_reads
):
    monkeypatch.setattr(views, "ENTRIES_CACHE_BYTES", 20_000)
    inputs_seen = []

    def model(seen):
        inputs_seen.append(seen.inputs)
        return reader(seen)

    async with runtime(ScriptedModel(model), read) as client:
        for number in range(6):
            await client.run("agent", str(number), conversation="c")

        assert segment_reads and inputs_seen[-1] == list("012345")
        assert said(await client.history("c")) == story(*range(6))
