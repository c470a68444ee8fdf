"""Workload S, and measuring one peer on it.

A conversation has many turns. In each the model streams a remark for half a second, and then asks
for three files, which are pieces of Python's own source. The provider checks every earlier result
in every request, and the driver checks the answer.
"""

import asyncio
import json
import os
import sys
import sysconfig
import time
import urllib.request
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from processes import HOST, child, cpu_seconds, free_port

TURNS = int(os.environ.get("TURNS", 40))
AT_ONCE = int(os.environ.get("CONVERSATIONS", 16))
PIECES, STREAM_SECONDS = 20, 0.5
FILES_PER_TURN, FILE_CHARS = 3, 2000
TOOLS = [f"open_shelf_{number}" for number in range(20)]
ABOUT_TOOL = "Opens a file on this shelf of the archive, and gives all the text that it holds. " * 2
CLAUDE = "claude-sonnet-5-5"

Converse = Callable[[int], Awaitable[tuple[object, int]]]
"""Holds one conversation, and returns its answer and how many pieces of text were streamed."""


@cache
def _source() -> str:
    modules = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    return "".join(each.read_text(encoding="ascii", errors="ignore") for each in modules)


def source_at(number: int, length: int) -> str:
    """It is framed, since some libraries strip the space around a text."""
    start = FILE_CHARS * number % (len(_source()) - length)
    return f"<{_source()[start : start + length]}>"


def file_text(number: int) -> str:
    return f"File {number}: {source_at(number, FILE_CHARS)}"


def files_for(conversation: int, turn: int) -> range:
    first = 1009 * conversation + FILES_PER_TURN * turn
    return range(first, first + (FILES_PER_TURN if turn < TURNS - 1 else 0))


def remark(conversation: int, turn: int) -> str:
    is_last = turn == TURNS - 1
    return f"Done with {conversation}." if is_last else source_at(conversation + 7 * turn, 300)


INSTRUCTIONS = f"Open the files that this module needs. {source_at(3, 4000)}"


@contextmanager
def provider() -> Iterator[None]:
    """It runs in the project's environment, which has aiohttp, and its CPU is not counted."""
    port, python = free_port(), os.environ.get("BENCH_PYTHON", sys.executable)
    argv = [python, str(Path(__file__).with_name("streamed_server.py")), str(port)]
    with child("provider", argv, port):
        for vendor in ("ANTHROPIC", "OPENAI", "GOOGLE_GEMINI"):
            os.environ[f"{vendor}_BASE_URL"] = f"http://{HOST}:{port}"
            os.environ[f"{vendor.removeprefix('GOOGLE_')}_API_KEY"] = "none"
        yield


def _last_requests_bytes() -> int:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(os.environ["ANTHROPIC_BASE_URL"], timeout=10) as response:
        return int(response.read())


async def measure(name: str, converse: Converse, stored: Callable[[], int] | None = None) -> None:
    """Warm up with one round of conversations, measure another, and print one JSON line."""

    async def checked(conversation: int) -> float:
        # Real conversations do not take their turns in step.
        await asyncio.sleep(conversation % AT_ONCE * STREAM_SECONDS / AT_ONCE)
        start = time.perf_counter()
        answer, pieces = await converse(conversation)
        if answer != remark(conversation, TURNS - 1) or pieces < 3 * (TURNS - 1):
            raise AssertionError(f"{conversation}: {answer!r}, in {pieces} pieces")
        return time.perf_counter() - start

    async def counters_after(number: int) -> tuple[float, dict[str, float], int, int]:
        seconds = await asyncio.gather(*(checked(number * AT_ONCE + n) for n in range(AT_ONCE)))
        # What a peer does just after a conversation has ended counts too.
        await asyncio.sleep(1.5)
        return sum(seconds), cpu_seconds(), _last_requests_bytes(), stored() if stored else 0

    _, cpu_before, sent_before, stored_before = await counters_after(0)
    seconds, cpu, sent, stored_after = await counters_after(1)
    turns = AT_ONCE * TURNS
    by_role = {role: 1000 * (cpu[role] - cpu_before[role]) / turns for role in cpu}
    # The provider's work is the same in every run, so it shows how fast the machine was meanwhile.
    calibration = by_role.pop("provider")
    line = {
        "peer": name,
        "turns": TURNS,
        "conversations": AT_ONCE,
        "turn_cpu_ms": round(sum(by_role.values()), 1),
        "turn_cpu_ms_by_role": {role: round(each, 1) for role, each in by_role.items()},
        "added_ms": round(1000 * (seconds / turns - STREAM_SECONDS), 1),
        "calibration_ms": round(calibration, 2),
        "last_request_kb": (sent - sent_before) // AT_ONCE // 1000,
        "stored_per_byte": round((stored_after - stored_before) / (sent - sent_before), 2),
    }
    print(json.dumps(line), flush=True)
