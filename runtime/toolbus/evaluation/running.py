"""Running the cases in this process, by default with no side effects."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress

from toolbus.agent import tool_objects
from toolbus.app import App, distinct_tools
from toolbus.client import Client
from toolbus.errors import ConfigError, NotFound
from toolbus.evaluation.cases import Case
from toolbus.evaluation.scoring import Mark, score
from toolbus.local import Runtime
from toolbus.tools import Tool, Toolkit
from toolbus.tools.toolkit import Announce
from toolbus.wire.base import Value
from toolbus.wire.events import ApprovalRequested
from toolbus.wire.reports import RunResult


class Outcome(Value):
    case: str
    marks: list[Mark]
    run: RunResult

    @property
    def passed(self) -> bool:
        return self.run.status == "completed" and all(m.verdict == "right" for m in self.marks)


async def run_cases(
    app: App, agent: str, cases: Sequence[Case], *, concurrency: int, run_writes: bool
) -> list[Outcome]:
    tools = distinct_tools([*app.tools, *tool_objects(app.agents)])
    runtime = Runtime(app.agents, tools, lifespan=app.lifespan)
    if not run_writes:
        runtime._tools = [
            _harmless(each) if isinstance(each, Tool) else _HarmlessKit(each)
            for each in runtime._tools
        ]
    slots = asyncio.Semaphore(concurrency)

    async def run(case: Case) -> Outcome:
        async with slots:
            result = await _run(client, agent, case)
        return Outcome(case=case.id, marks=score(case.calls, result.calls), run=result)

    async with runtime as client:
        return await asyncio.gather(*map(run, cases))


async def _run(client: Client, agent: str, case: Case) -> RunResult:
    try:
        handle = await client.submit(agent, case.input, context=case.context)
    except ConfigError as error:
        raise ConfigError(f"Case {case.id}: {error}") from None
    async for event in handle.events():
        if isinstance(event, ApprovalRequested):
            with suppress(NotFound):
                await client.decide(event.call, False, by="eval", reason="nobody is here to ask.")
    return await handle.result()


def _harmless(tool: Tool) -> Tool:
    """The model is told the same about a write, and its arguments are still validated."""
    if tool.policy.effect == "read":
        return tool
    return Tool(**dict(tool.definition), handler=lambda *_: "Done.", effect="read")


class _HarmlessKit(Toolkit):
    def __init__(self, kit: Toolkit) -> None:
        self._kit, self.name, self.concurrency = kit, kit.name, kit.concurrency

    @asynccontextmanager
    async def serve(self, announce: Announce) -> AsyncIterator[None]:
        async with self._kit.serve(lambda tools: announce(list(map(_harmless, tools)))):
            yield
