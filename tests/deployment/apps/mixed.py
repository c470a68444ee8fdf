"""Tools that end in every way. `meet` returns only when its calls overlap."""

import asyncio
import os

from toolbus import Agent, tool

arrived = []
everyone = asyncio.Event()


@tool(effect="read")
async def slow() -> str:
    await asyncio.sleep(0.5)
    return "slow"


@tool(effect="read")
def fast(number: int) -> int:
    return number + 1


@tool(effect="read", retries=0)
async def raising() -> None:
    raise RuntimeError("the disk is on fire")


@tool(effect="read", timeout=1, retries=0)
async def hanging() -> None:
    await asyncio.Event().wait()


@tool(timeout=20)
async def meet(of: int) -> int:
    arrived.append(1)
    if len(arrived) == of:
        everyone.set()
    await everyone.wait()
    return len(arrived)


agent = Agent("agent", model=os.environ["TEST_MODEL"], tools=["*"])
