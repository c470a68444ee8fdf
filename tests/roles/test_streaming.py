"""Text and progress, as they reach `handle.events()`."""

import asyncio
import threading

import pytest

from tests.support.vendors import Say
from toolbus import Context, tool
from toolbus.providers import Completion, ProviderError
from toolbus.testing import ScriptedModel, call
from toolbus.wire.transcript import Reply

TEXT = "Grüße aus Köln 🎄, in a good many pieces."


@pytest.mark.parametrize("stream", [True, False])
async def test_a_streamed_turns_deltas_add_up_to_its_text(runtime, server, stream):
    server.respond = lambda seen: Say(TEXT)
    async with runtime(server.model, stream=stream) as client:
        events = [event async for event in (await client.submit("agent", "Hi.")).events()]

    deltas = events[2:-2]
    assert (events[1].type, events[-2].type) == ("turn_started", "turn_finished")
    assert "".join(delta.text for delta in deltas) == (TEXT if stream else "")


class Hesitant:
    """Goes on only once its last piece has been read, and loses its first attempt halfway."""

    def __init__(self):
        self.read, self._attempts = asyncio.Queue(), 0

    async def complete(self, prompt):
        self._attempts += 1
        for piece in ("Wr", "ong") if self._attempts == 1 else ("Ri", "ght"):
            prompt.on_text(piece)
            await self.read.get()
        if self._attempts == 1:
            raise ProviderError("connection", "The stream ended early.", retry=True)
        return Completion(Reply(model=prompt.model.name, text="Right"))


@pytest.mark.usefixtures("quick_retries")
async def test_text_arrives_as_it_happens_and_a_retried_attempt_is_marked(runtime, bus_url):
    model, story = Hesitant(), []
    async with runtime(model, bus=bus_url) as client, asyncio.timeout(20):
        async for event in (await client.submit("agent", "Hi.")).events():
            if event.type in ("text_delta", "turn_retrying"):
                story.append((event.attempt, getattr(event, "text", "discard")))
            if event.type == "text_delta":
                model.read.put_nowait(None)

    assert story == [(1, "Wr"), (1, "ong"), (1, "discard"), (2, "Ri"), (2, "ght")]


async def test_progress_arrives_while_a_tool_runs_and_never_reaches_the_model(runtime, bus_url):
    seen_first = threading.Event()

    @tool(effect="read", retries=0)
    def export(context: Context) -> str:
        context.progress("half")
        assert seen_first.wait(20)
        for row in range(10_000):
            context.progress(f"row {row}")
        return "exported"

    model, story = ScriptedModel(call("export"), "Done."), []
    async with runtime(model, export, bus=bus_url) as client:
        async for event in (await client.submit("agent", "Go.")).events():
            if event.type == "call_progress":
                seen_first.set()
            if event.type in ("call_requested", "call_progress", "call_finished"):
                story.append(getattr(event, "text", event.type))

    assert story[:2] == ["call_requested", "half"]
    assert story[-2:] == ["row 9999", "call_finished"]
    assert len(story) < 5000, "a flood is thinned out"
    assert model.requests[-1].results[0].content == "exported"
