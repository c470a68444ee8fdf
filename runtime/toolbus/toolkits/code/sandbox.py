"""Running a script in pydantic-monty, up to its end or its next wait for calls."""

import json
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any

import pydantic_monty as monty
from pydantic import BaseModel, Field
from pydantic_core import from_json, to_jsonable_python

from toolbus.tools import ToolError, render_result
from toolbus.wire.agents import RunLimits
from toolbus.wire.base import KIB, MIB, JsonObject
from toolbus.wire.text import shorten
from toolbus.wire.tools import CALL_TOOL
from toolbus.wire.transcript import CallOutput

MAX_SECONDS = 10.0
MAX_MEMORY_BYTES = 128 * MIB
MAX_PRINTED_BYTES = 256 * KIB
CALLS_PER_STEP = RunLimits().calls_per_turn


class Paused(BaseModel, ser_json_bytes="base64", val_json_bytes="base64"):
    snapshot: bytes = b""
    printed: str = ""
    calls: dict[int, tuple[str, JsonObject]] = Field(default_factory=dict)
    """The calls that the script has made and that have no result yet, by the sandbox's id."""
    sent: list[int] = Field(default_factory=list)
    """The ids of the calls that the current step sends."""


class Sandbox:
    def __init__(self, pool: monty.AsyncMonty) -> None:
        self._pool = pool

    async def start(self, code: str) -> object:
        """Run a script, and return its result, or a `Paused` if it waits for calls."""
        script = Paused()
        async with self._session(script) as (session, printed):
            return await _run_until_wait(
                await session.feed_start(code, print_callback=printed), script, printed
            )

    async def resume(self, script: Paused, results: Sequence[CallOutput]) -> object:
        settled = dict(zip(script.sent, map(_as_sandbox_result, results), strict=True))
        script.calls = {id: call for id, call in script.calls.items() if id not in settled}
        async with self._session(script) as (session, printed):
            waiting = await session.load_snapshot(script.snapshot, print_callback=printed)
            assert isinstance(waiting, monty.AsyncFutureSnapshot)
            return await _run_until_wait(await waiting.resume(settled), script, printed)

    @asynccontextmanager
    async def _session(
        self, script: Paused
    ) -> AsyncIterator[tuple[monty.AsyncMontySession, monty.CollectString]]:
        limits = monty.ResourceLimits(
            max_feed_duration_secs=MAX_SECONDS, max_memory=MAX_MEMORY_BYTES, max_suspensions=5000
        )
        printed = monty.CollectString(max(MAX_PRINTED_BYTES - len(script.printed.encode()), 1))
        try:
            async with self._pool.checkout(limits=limits, os_policy={"sleep": "zero"}) as session:
                yield session, printed
        except monty.MontyError as error:
            traced = isinstance(error, monty.MontyRuntimeError | monty.MontySyntaxError)
            cause = error.display() if traced else str(error)  # type: ignore[attr-defined]
            output, cause = shorten(script.printed + printed.output, 2000), cause[-4000:]
            raise ToolError(
                f"The script failed. Correct it, or call the tools directly.\n{output}{cause}"
            ) from None


@asynccontextmanager
async def open_sandbox(processes: int) -> AsyncIterator[Sandbox]:
    async with monty.AsyncMonty(max_processes=processes, request_timeout=3 * MAX_SECONDS) as pool:
        yield Sandbox(pool)


async def _run_until_wait(at: Any, script: Paused, printed: monty.CollectString) -> object:
    while not isinstance(at, monty.MontyComplete | monty.AsyncFutureSnapshot):
        if isinstance(at, monty.AsyncNameLookupSnapshot):
            at = await at.resume()
        elif at.is_os_function:
            at = await at.resume_not_handled()
        else:
            at = await at.resume(_note_call(at, script))
    script.printed += printed.output
    if isinstance(at, monty.MontyComplete):
        return _result(at.output, script)
    script.snapshot, script.sent = at.dump(), sorted(at.pending_call_ids)[:CALLS_PER_STEP]
    return script


def _note_call(call: monty.AsyncFunctionSnapshot, script: Paused) -> monty.ExternalResult:
    name, arguments = str(call.function_name), call.kwargs
    match name, call.args, arguments:
        case CALL_TOOL.name, (str(name), dict(given)), _:
            arguments = given | arguments
        case CALL_TOOL.name, (str(name),), _:
            arguments = arguments.get("arguments", arguments)
        case _, (_, *_), _:
            message = f"{name} is not defined, or is a tool, which takes only keyword arguments"
            return {"exception": TypeError(message)}
    try:
        plain = json.loads(json.dumps(to_jsonable_python(arguments), allow_nan=False))
        script.calls[call.call_id] = (name, {**plain})
    except (TypeError, ValueError):
        return {"exception": TypeError(f"the arguments of {name} must be JSON values")}
    return {"future": ...}


def _as_sandbox_result(result: CallOutput) -> monty.ExternalSettledResult:
    if result.status != "ok":
        return {"exception": RuntimeError(f"{result.tool}: {result.status}: {result.content}")}
    try:
        return {"return_value": from_json(result.content, allow_inf_nan=False)}
    except ValueError:
        return {"return_value": result.content}


def _result(value: object, script: Paused) -> object:
    if not (script.printed or script.calls):
        return value
    parts = [script.printed.rstrip("\n"), "" if value is None else render_result(value)]
    if script.calls:
        names = ", ".join(sorted({name for name, _ in script.calls.values()}))
        parts.append(f"[Calls that were never awaited did not run: {shorten(names, 500)}.]")
    return "\n".join(filter(None, parts))
