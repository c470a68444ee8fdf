"""Tools that block, each until a file named in its arguments exists."""

import asyncio
import contextvars
import threading
import time
from pathlib import Path

from toolbus import Agent, Context, tool
from toolbus.testing import ScriptedModel, call

VARIABLE = contextvars.ContextVar("variable")


async def lifespan():
    VARIABLE.set("set")
    yield asyncio.get_running_loop()


def _began(gate):
    with Path(f"{gate}.began").open("a") as starts:
        starts.write("x")


def _block(gate):
    _began(gate)
    while not Path(gate).exists():
        time.sleep(0.02)


@tool(idempotent=True, timeout=15)
async def export(gate: str) -> str:
    _block(gate)
    return "exported"


@tool(timeout=15)
async def pay(gate: str, context: Context) -> str:
    _began(gate)
    while not Path(gate).exists():
        await asyncio.sleep(0.02)
    assert context.resources is asyncio.get_running_loop() and VARIABLE.get() == "set"
    assert threading.current_thread() is threading.main_thread()
    return "paid"


@tool(effect="read", timeout=0.1, concurrency=2)
def fetch(gate: str) -> str:
    _block(gate)
    return "fetched"


def _call(seen):
    name, gate = seen.input.split(maxsplit=1)
    return call(name, gate=gate)


desk = Agent("desk", model=ScriptedModel(_call, "Done."), tools=["*"])
