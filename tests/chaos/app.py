"""The APP under test. Every setting that bears on recovery is left at its default."""

import asyncio
import os
import random
import time
from pathlib import Path

from toolbus import Agent, ToolError, tool


def _note(file: str, token: str) -> None:
    with Path(os.environ["CHAOS_FOLDER"], file).open("a") as ledger:
        ledger.write(f"{token}\n")


@tool(effect="read")
async def lookup(token: str, seconds: float) -> str:
    await asyncio.sleep(seconds)
    return token


@tool
def charge(token: str, seconds: float) -> str:
    time.sleep(seconds / 2)
    if random.Random(token).random() < 0.05:
        raise ToolError(f"{token} was declined.")
    _note("ledger", token)
    time.sleep(seconds / 2)
    return token


@tool(effect="read", concurrency=5)
async def bottleneck(token: str, seconds: float) -> str:
    _note("starts", token)
    await asyncio.sleep(seconds)
    return token


agent = Agent("agent", model=os.environ["CHAOS_MODEL"], tools=["*"])
