"""An APP for both releases. Besides the chaos test's agent, it has runs that wait mid-turn."""

import asyncio
import os
from pathlib import Path

from tests.chaos.app import agent, charge, lookup  # noqa: F401
from toolbus import Agent, Context, Step, tool
from toolbus.providers import Completion
from toolbus.testing import ScriptedModel, call
from toolbus.wire.transcript import Usage

FOLDER = Path(os.environ["CHAOS_FOLDER"])


def _note(token):
    with (FOLDER / "deeds").open("a") as deeds:
        deeds.write(f"{token}\n")
    return token


@tool(effect="irreversible")
def wire(token: str) -> str:
    return _note(token)


@tool(timeout=600)
async def slow_write(token: str) -> str:
    _note(token)
    while not (FOLDER / "go").exists():
        await asyncio.sleep(0.1)
    return token


@tool
def doubtful(token: str) -> str:
    raise ConnectionError(_note(token))


@tool(effect="read")
def script(token: str, context: Context) -> object:
    if context.resumed:
        return context.resumed.results[0].content
    return Step([("wire", {"token": token})])


class Billed(ScriptedModel):
    async def complete(self, prompt):
        return Completion((await super().complete(prompt)).reply, usage=Usage(input_tokens=1))


def _reply(seen):
    """Each word is a call to that tool."""
    if seen.turn:
        return " ".join([*(result.status for result in seen.results), str(len(seen.inputs))])
    name, *tools = seen.input.split()
    task = {"input": f"{name}-below wire"}
    return [call(t, **task if t == "deputy" else {"token": f"{name}/{t}"}) for t in tools] or "Hi."


deputy = Agent("deputy", model=Billed(_reply), tools=[wire])
clerk = Agent("clerk", model=Billed(_reply), tools=[wire, slow_write, doubtful, script, deputy])


def _recall(seen):
    """The first letter of every message, which shows whether any is missing."""
    if seen.turn:
        return "".join(text[0] for text in seen.inputs) + " " + seen.instructions[:4]
    return call("relay")


@tool(effect="read")
def relay(context: Context) -> object:
    return "Done." if context.resumed else Step([("lookup", {"token": "t", "seconds": 0})])


diarist = Agent(
    "diarist", model=ScriptedModel(_recall), tools=[relay, lookup], instructions="Note" * 2000
)

_chapter = Agent("chapter", model=ScriptedModel(call("wire", token="x" * 900_000)), tools=[wire])
book = Agent("book", model=ScriptedModel([call("chapter", input="Go.")] * 10), tools=[_chapter])
