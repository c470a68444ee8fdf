"""`toolbus eval`."""

import sys
from collections import Counter
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from toolbus.cli import options
from toolbus.cli.options import Level
from toolbus.cli.output import EXIT_INCOMPLETE, call_text, one_line, print_json, print_rows
from toolbus.cli.process import choose_agent, load, run_async
from toolbus.dev.evaluation import CaseResult, read_cases, run_cases

_VERDICTS = ("right", "wrong", "missed", "needless")


def evaluate(
    app: options.App,
    cases: Annotated[Path, typer.Argument(metavar="CASES", help="A JSON Lines file.")],
    agent: options.Agent = None,
    mcp: options.Mcp = None,
    repeat: Annotated[int, typer.Option(help="Runs of each case.", min=1, max=100)] = 1,
    concurrency: Annotated[int, typer.Option(help="Runs at once.", min=1, max=128)] = 8,
    run_writes: Annotated[
        bool, typer.Option("--run-writes", help="Really run the tools that are not reads.")
    ] = False,
    json: options.Json = False,
    log_level: options.LogLevel = Level.warning,
) -> None:
    """Run cases, and count the right, wrong, missed and needless calls.

    Each line of CASES is {"input": "...", "calls": [{"tool": "...", "arguments": {...}}]}.
    The model is really called. Reads run; a write is only answered with "Done."
    """
    chosen = [case for case in read_cases(cases) for _ in range(repeat)]
    with redirect_stdout(sys.stderr):
        loaded = load(app, mcp)
        name = choose_agent(app, loaded, agent)
        running = run_cases(loaded, name, chosen, concurrency=concurrency, run_writes=run_writes)
        outcomes = run_async(running, log_level)
    _report(outcomes, as_json=json)
    if not all(outcome.passed for outcome in outcomes):
        raise typer.Exit(EXIT_INCOMPLETE)


def _report(outcomes: Sequence[CaseResult], *, as_json: bool) -> None:
    counts = Counter[tuple[str, str]](
        (call.tool, mark.verdict)
        for outcome in outcomes
        for mark in outcome.marks
        if (call := mark.expected or mark.made)
    )
    tools = [
        {"tool": tool} | {verdict: counts[tool, verdict] for verdict in _VERDICTS}
        for tool in sorted({tool for tool, _ in counts})
    ]
    totals = {v: sum(n for (_, verdict), n in counts.items() if verdict == v) for v in _VERDICTS}
    passed = sum(outcome.passed for outcome in outcomes)
    if as_json:
        items = [each.model_dump(mode="json") | {"passed": each.passed} for each in outcomes]
        print_json({"items": items, "tools": tools, "passed": passed, **totals})
        return
    for outcome in outcomes:
        for fault in _faults(outcome):
            print(f"{one_line(outcome.case, 60)}: {fault}")
    print_rows(tools, ["tool", *_VERDICTS], as_json=False, if_none="No calls.")
    calls = ", ".join(f"{count} {verdict}" for verdict, count in totals.items())
    print(f"{passed} of {len(outcomes)} passed. Calls: {calls}.")


def _faults(outcome: CaseResult) -> list[str]:
    run, faults = outcome.run, []
    if run.status != "completed":
        faults.append(f"{run.status} ({run.reason}): {one_line(run.message or '', 300)}")
    for mark in outcome.marks:
        if mark.verdict != "right":
            calls = (each for each in (mark.made, mark.expected) if each)
            shown = " instead of ".join(call_text(each.tool, each.arguments, 200) for each in calls)
            faults.append(f"{mark.verdict}: {shown}")
    return faults
