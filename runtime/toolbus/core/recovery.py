"""After a loss of data: the events that end each run which its readers would see as open.

`events` may have lost more than `snapshots`, or less. So a run's end is numbered to follow the
events that are left, and not the state that is left.
"""

from collections.abc import Iterable, Iterator
from itertools import count
from typing import Any

from toolbus.core import advice
from toolbus.core.aborts import DATA_LOSS
from toolbus.core.view import RunView
from toolbus.wire import events
from toolbus.wire.events import AnyEvent, Event, RunFinished, RunSubmitted
from toolbus.wire.reports import CallReport, RunResult


class SurvivingRuns:
    """What one partition of `events` still says about the latest run of each id."""

    def __init__(self) -> None:
        self.open: dict[str, RunView] = {}
        self._submitted_at: dict[str, float] = {}

    def __contains__(self, run: str) -> bool:
        return run in self._submitted_at

    def add(self, event: AnyEvent) -> None:
        known_since = self._submitted_at.get(event.run)
        begins = isinstance(event, RunSubmitted) and event.at > (known_since or 0)
        if begins or (event.seq and known_since is None):
            self._submitted_at[event.run], self.open[event.run] = event.at, RunView()
        if view := self.open.get(event.run):
            view.apply(event)
            if view.final:
                del self.open[event.run]

    def endings(self, folded: Iterable[Event], now: float) -> Iterator[Event]:
        """`folded` has the events with which the fold ended the runs that it knew of."""
        firsts: dict[str, RunSubmitted] = {}
        lasts: dict[str, RunFinished] = {}
        for event in folded:
            if isinstance(event, RunSubmitted):
                firsts[event.run] = event
            elif isinstance(event, RunFinished):
                lasts[event.run] = event
        for run, last in lasts.items():
            if run not in self:
                first = firsts.get(run) or _first_event(last)
                yield first
                yield from _ending(RunView.of([first]), last.result, now)
        for run, view in self.open.items():
            if result := lasts[run].result if run in lasts else _failed(view, now):
                yield from _ending(view, result, now)


def _first_event(last: RunFinished) -> RunSubmitted:
    result = last.result
    return RunSubmitted(
        run=last.run,
        stamp=last.stamp,
        seq=1,
        at=result.submitted_at or last.at,
        conversation=result.conversation,
        agent=result.agent,
        input="",
        context={},
    )


def _failed(view: RunView, now: float) -> RunResult | None:
    result = view.result()
    if result is None:
        return None
    changes: dict[str, Any] = {"status": "failed", "finished_at": now}
    changes |= {"reason": DATA_LOSS.reason, "message": DATA_LOSS.message}
    calls = [_unknown(call, now) if call.finished_at is None else call for call in result.calls]
    return result.model_copy(update=changes | {"calls": calls})


def _unknown(call: CallReport, now: float) -> CallReport:
    error = f"{advice.run_ended('data_loss')} {advice.CHECK_FIRST}"
    changes = {"status": "unknown", "reason": "run_ended", "error": error, "finished_at": now}
    return call.model_copy(update=changes)


def _ending(view: RunView, result: RunResult, now: float) -> Iterator[Event]:
    numbers = count(view.seq + 1)
    shared: dict[str, Any] = {"run": result.id, "stamp": view.stamp, "at": now}
    reports = {call.id: call for call in result.calls}
    for id, call in view.calls.items():
        if call.finished_at is not None:
            reports[id] = call
        else:
            report = reports.setdefault(id, _unknown(call, now))
            yield events.CallFinished(seq=next(numbers), report=report, **shared)
    for id in sorted(view.approvals.keys() - view.calls.keys()):
        yield events.ApprovalClosed(seq=next(numbers), call=id, **shared)
    whole = result.model_copy(update={"calls": list(reports.values())})
    yield RunFinished(seq=next(numbers), result=whole, **shared)
