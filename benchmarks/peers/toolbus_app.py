"""Workload W as an APP. BENCH_MODE changes the tool's effect, or the model."""

import os

from workload import script

from toolbus import Agent, tool
from toolbus.testing import ScriptedModel, Seen, call

MODE = os.environ.get("BENCH_MODE")


@tool(effect="write" if MODE == "writes" else "read")
async def add(a: int, b: int) -> int:
    """Add two integers."""
    return a + b


def reply(seen: Seen) -> object:
    out = script(int(seen.input), [int(result.content) for result in seen.all_results])
    return out if isinstance(out, str) else [call("add", **each["args"]) for each in out]


model = "anthropic:claude-sonnet-5-5" if MODE == "anthropic" else ScriptedModel(reply)
bench = Agent("bench", model=model, tools=[add])
