"""The simulation's agent: a model that follows a plan, and tools that write to a ledger."""

import asyncio
import json
from dataclasses import dataclass, field
from itertools import takewhile

from toolbus import Context, ToolError, tool
from toolbus.providers import Completion, ProviderError
from toolbus.wire.transcript import ModelCall, Reply, UserMessage


@dataclass
class Evidence:
    """What the outside world saw."""

    effects: list = field(default_factory=list)
    """(tool, token, call id) for each side effect."""
    starts: list = field(default_factory=list)
    """(token, time) for each start of a tool."""
    stopped: list = field(default_factory=list)
    prompts: list = field(default_factory=list)
    provider_fails: object = lambda: None


def step(tool, token, seconds=0.0, then="ok"):
    return [tool, {"token": token, "seconds": seconds, "then": then}]


def request(*turns, think=0.0):
    """A user's message that tells the model which calls to make in each turn."""
    return json.dumps({"turns": turns, "think": think})


async def _act(name, token, seconds, then, context):
    evidence = context.resources
    evidence.starts.append((token, asyncio.get_running_loop().time()))
    try:
        await asyncio.sleep(seconds / 2)
        if then == "refuse":
            raise ToolError(token)
        if name != "look":
            evidence.effects.append((name, token, context.call_id))
        await asyncio.sleep(seconds / 2)
    except asyncio.CancelledError:
        evidence.stopped.append(token)
        raise
    if then == "crash":
        raise ConnectionError(token)
    return token


def make_tool(name, **options):
    async def act(token: str, seconds: float, then: str, context: Context) -> str:
        return await _act(name, token, seconds, then, context)

    return tool(name=name, **{"timeout": 120, "queue_timeout": 900, "concurrency": 3} | options)(
        act
    )


TOOLS = [
    make_tool("look", effect="read"),
    make_tool("charge"),
    make_tool("upsert", idempotent=True),
    make_tool("wire", effect="irreversible"),
]


class PlannedModel:
    def __init__(self, evidence):
        self._evidence = evidence

    async def complete(self, prompt):
        self._evidence.prompts.append(prompt)
        if failure := self._evidence.provider_fails():
            raise failure
        since = list(takewhile(lambda e: not isinstance(e, UserMessage), prompt.transcript[::-1]))
        text = prompt.transcript[-1 - len(since)].text
        plan, turn = json.loads(text), sum(isinstance(entry, Reply) for entry in since)
        try:
            await asyncio.sleep(plan["think"])
        except asyncio.CancelledError:
            self._evidence.stopped.append("model")
            raise
        if turn == len(plan["turns"]):
            return Completion(Reply(model=prompt.model.name, text="Done."))
        calls = [ModelCall(name=name, arguments=values) for name, values in plan["turns"][turn]]
        return Completion(Reply(model=prompt.model.name, calls=calls))

    async def close(self):
        pass


def overloaded():
    return ProviderError("overloaded", "Busy.", retry=True)
