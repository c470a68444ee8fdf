"""What the `runs` commands read from the bus, and how they show it."""

import json
import re
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, closing

from toolbus.cli.output import call_text, local_time, one_line, print_json, print_rows
from toolbus.cli.process import existing_client, existing_deployment
from toolbus.core.view import RunView
from toolbus.errors import ConfigError
from toolbus.index import RunFilter, RunIndex, load_index
from toolbus.index.rows import trajectories
from toolbus.index.stats import ToolStats, tool_stats
from toolbus.wire.base import DAY, HOUR, MINUTE
from toolbus.wire.reports import CallReport, RunResult
from toolbus.wire.text import printable

_UNITS = {"s": 1, "m": MINUTE, "h": HOUR, "d": DAY}


def time_ago(age: str) -> float:
    match = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) ?([smhd])", age.strip().lower())
    if not match:
        raise ConfigError(f"--since {age!r} is not an age. Give a number and s, m, h or d, as 6h.")
    return time.time() - float(match[1]) * _UNITS[match[2]]


@asynccontextmanager
async def open_index(url: str, namespace: str, since: float = 0) -> AsyncIterator[RunIndex]:
    async with existing_deployment(url, namespace) as deployment:
        with closing(await load_index(deployment.bus, since)) as index:
            yield index


async def print_runs(
    url: str, namespace: str, wanted: RunFilter, limit: int, *, as_json: bool
) -> None:
    async with open_index(url, namespace, wanted.since) as index:
        found = list(index.runs(wanted, limit))
    rows = [
        run.model_dump(mode="json")
        if as_json
        else dict(run)
        | {"submitted": local_time(run.submitted_at), "input": one_line(run.input, 40)}
        for run in found
    ]
    columns = ["id", "submitted", "agent", "status", "reason", "turns", "calls", "input"]
    print_rows(rows, columns, as_json=as_json, if_none="No runs match.")


async def print_run(url: str, namespace: str, id: str, *, as_json: bool) -> None:
    async with existing_client(url, namespace) as client:
        view = await client._view(id)
        run = view.result() or await client.get(id)
    waits = view.waiting_on()
    if as_json:
        print_json(run.model_dump(mode="json") | {"waiting_on": waits})
    else:
        print(*_lines(run, view, waits), sep="\n")


def _lines(run: RunResult, view: RunView, waits: Sequence[str]) -> Iterator[str]:
    usage, output = run.usage, run.output
    cost = "" if usage.cost is None else f", ${usage.cost:.4f}"
    facts = [
        ("Run", run.id),
        ("Agent", run.agent),
        ("Conversation", run.conversation),
        ("Submitted", view.submitted and local_time(view.submitted.at)),
        ("Input", view.submitted and one_line(view.submitted.input, 500)),
        ("Status", run.status + (f" ({run.reason}): {run.message}" if run.reason else "")),
        *(("Waiting on", wait) for wait in waits),
        ("Usage", f"{run.turns} turns, {usage.input_tokens + usage.output_tokens} tokens{cost}"),
        ("Output", json.dumps(output, ensure_ascii=False) if isinstance(output, dict) else output),
    ]
    for label, text in facts:
        if text:
            yield f"{label:14}" + printable(text).replace("\n", "\n" + " " * 14)
    for turn in sorted({call.turn for call in run.calls}):
        yield f"\nTurn {turn}"
        for call in run.calls:
            if call.turn == turn:
                yield from _call_lines(call)


def _call_lines(call: CallReport) -> Iterator[str]:
    indent = "    " if call.parent else "  "
    why = f" ({call.decision_reason})" if call.decision_reason else ""
    facts = [
        call.status + (f" ({call.reason})" if call.reason not in (None, call.status) else ""),
        call.duration is not None and f"{call.duration:.2f} s",
        call.attempts > 1 and f"{call.attempts} attempts",
        call.decided_by and f"decided by {call.decided_by}{why}",
        call.child_run and f"run {call.child_run}",
    ]
    said = one_line(", ".join(fact for fact in facts if fact), 400)
    yield f"{indent}{call_text(call.tool, call.arguments, 200)}  {said}"
    if text := call.summary or call.error:
        yield f"{indent}  {one_line(text, 500)}"


async def export(url: str, namespace: str, wanted: RunFilter | Sequence[str]) -> None:
    if isinstance(wanted, RunFilter):
        async with open_index(url, namespace, wanted.since) as index:
            for id in reversed([run.id for run in index.runs(wanted)]):
                _export(index.view(id))
        return
    async with existing_client(url, namespace) as client:
        for view in [RunView(final=await client.get(id)) for id in wanted]:
            _export(view)


def _export(view: RunView) -> None:
    for call in trajectories(view):
        print(json.dumps(call.model_dump(mode="json")))


async def print_stats(url: str, namespace: str, wanted: RunFilter, *, as_json: bool) -> None:
    async with open_index(url, namespace, wanted.since) as index:
        stats = tool_stats(index.calls(wanted))
    rows = [each.model_dump() if as_json else _readable(each) for each in stats]
    print_rows(rows, list(rows[0]) if rows else [], as_json=as_json, if_none="No finished calls.")


def _readable(stats: ToolStats) -> dict[str, object]:
    def milliseconds(seconds: float | None) -> str | None:
        return None if seconds is None else f"{seconds * 1000:,.0f} ms"

    return {
        "tool": stats.tool,
        "calls": stats.calls,
        "errors": f"{stats.error_rate:.1%}",
        "invalid": f"{stats.invalid_rate:.1%}",
        "repeats": f"{stats.repeat_rate:.1%}",
        "retries": f"{stats.retry_rate:.1%}",
        "p50": milliseconds(stats.p50_seconds),
        "p95": milliseconds(stats.p95_seconds),
        "median size": None if stats.median_bytes is None else f"{stats.median_bytes:,.0f} B",
    }
