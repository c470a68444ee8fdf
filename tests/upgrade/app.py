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

_chapter = Agent("chapter", model=ScriptedModel(call("wire", token="x" * 900_000)), tools=[wire])
book = Agent("book", model=ScriptedModel([call("chapter", input="Go.")] * 10), tools=[_chapter])
