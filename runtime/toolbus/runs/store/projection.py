"""Turns a run's events into rows. It is pure, so the same events always give the same rows."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from pydantic_core import to_json

from toolbus.runs.stats import facts_of, turn_facts
from toolbus.runs.summaries import summary_of
from toolbus.runs.view import RunView
from toolbus.runs.waits import open_wait
from toolbus.wire.agents import DIRECT
from toolbus.wire.base import encode
from toolbus.wire.derived import memory_of
from toolbus.wire.events import AnyEvent, Position, RunSubmitted, position_of
from toolbus.wire.ids import conversation_key, in_order, run_of
from toolbus.wire.reports import CallReport

Row = dict[str, Any]

SEARCHED_CHARS = 10_000
_LAST_SEQ = 2**31 - 1
_LARGEST_COUNT = 2**40


@dataclass(slots=True)
class RunState:
    """One run's events, with those of them whose rows have yet to be written."""

    run: str
    events: dict[Position, AnyEvent] = field(default_factory=dict)
    view: RunView = field(default_factory=RunView)
    first_at: float = float("inf")
    last_at: float = 0
    size: int = 0
    """About how much memory its events take."""
    replaces_earlier: bool = False
    """Whether the rows of an earlier run with this id have yet to be deleted."""
    _event_rows: list[Row] = field(default_factory=list)
    _turn_rows: list[Row] = field(default_factory=list)
    _written_calls: dict[str, CallReport] = field(default_factory=dict)

    @classmethod
    def stored(cls, run: str, history: Iterable[AnyEvent]) -> "RunState":
        state = cls(run)
        for event in history:
            state.add(event)
        state.take_rows()
        return state

    @property
    def revision(self) -> tuple[int, int, float]:
        """If the database has another, some other process has written to the run."""
        return self.view.stamp, len(self.events), self.last_at

    def gives_way_to(self, event: AnyEvent) -> bool:
        """An id is used again once its conversation has forgotten it. The later run wins."""
        if not (isinstance(event, RunSubmitted) and self.events):
            return False
        first = self.events[min(self.events)]
        return (event.stamp, event.at) != (first.stamp, first.at) and event.at >= first.at

    def add(self, event: AnyEvent) -> None:
        """Notices, repeats and the events of another run with this id change nothing."""
        position, view = position_of(event), self.view
        if not position or position in self.events or (self.events and event.stamp != view.stamp):
            return
        self.events[position] = event
        if position > view.position:
            view.apply(event)
        else:
            self.view = RunView.of(self.events[each] for each in sorted(self.events))
        self.first_at, self.last_at = min(self.first_at, event.at), max(self.last_at, event.at)
        seq, json = int(min(position[0], _LAST_SEQ)), encode(event)
        self._event_rows.append({"run": self.run, "seq": seq, "number": position[1], "json": json})
        self.size += memory_of(json)
        if turn := turn_facts(event, self.view.pool):
            self._turn_rows.append(
                {"run": self.run, "at": event.at, **_within_range(turn._asdict())}
            )

    def take_rows(self) -> dict[str, list[Row]]:
        """The rows to write since the last call, by table. `waits` has all that are open."""
        if not self._event_rows:
            return {}
        run = self._run_row()
        rows = {"events": self._event_rows, "turns": self._turn_rows, "runs": [run]}
        rows |= {"calls": list(self._call_rows()), "waits": list(self._wait_rows())}
        tools = dict.fromkeys(call["tool"] for call in rows["calls"])
        rows["uses"] = [{"run": self.run, "tool": tool, "at": run["at"]} for tool in tools]
        # Nobody can go on talking in the conversation of a sub-agent or of a direct call.
        if (first := self.view.submitted) and not first.parent and first.agent != DIRECT:
            rows["conversations"] = [{name: run[name] for name in ("key", "tenant", "run", "at")}]
        self._event_rows, self._turn_rows, self._written_calls = [], [], dict(self.view.calls)
        self.replaces_earlier = False
        return rows

    def _run_row(self) -> Row:
        view, summary = self.view, summary_of(self.view)
        named = ("agent", "status", "reason", "tenant", "priority", "pool")
        return {name: getattr(summary, name, None) for name in named} | {
            "run": self.run,
            "key": conversation_key(self.run),
            "stamp": view.stamp,
            "event_count": len(self.events),
            "at": summary.submitted_at if summary else self.first_at,
            "last_at": self.last_at,
            "is_finished": view.final is not None,
            "awaits_worker": view.awaits_model_worker,
            "first_agent": view.submitted and view.submitted.agent,
            "text": _searched_text(view),
            "summary": summary and encode(summary),
        }

    def _call_rows(self) -> Iterator[Row]:
        has_ended = self.view.final is not None
        for id, call in self.view.calls.items():
            is_open = call.status in ("queued", "running", "awaiting_approval")
            # After a loss of data, a run can end with no word of its open calls.
            if call is not self._written_calls.get(id) or (is_open and has_ended):
                yield _within_range(facts_of(call)._asdict()) | {
                    "run": self.run,
                    "call": id,
                    "is_queued": call.status == "queued" and not has_ended,
                    "at": None if is_open else call.finished_at or self.last_at,
                }

    def _wait_rows(self) -> Iterator[Row]:
        # A sub-agent's waits are in its callers' events too.
        for call, request in (self.view.approvals | self.view.waits).items():
            if run_of(call) == self.run and not self.view.final:
                wait = open_wait(self.view, request)
                yield {
                    "place": in_order(call),
                    "run": self.run,
                    "at": wait.called_at,
                    "is_approval": wait.kind == "approval",
                    "tenant": wait.tenant,
                    "json": encode(wait),
                }


def _within_range(row: Row) -> Row:
    """Providers and executors give these counts, and one that overflows would stop the store."""
    counts = {name: value for name, value in row.items() if type(value) is int}
    return row | {name: min(max(value, 0), _LARGEST_COUNT) for name, value in counts.items()}


def searchable(text: str) -> str:
    return text.casefold().replace("\0", " ")


def _searched_text(view: RunView) -> str:
    if not (result := view.final or view.result()):
        return ""
    output = (
        result.output if isinstance(result.output, str | None) else to_json(result.output).decode()
    )
    parts = (result.conversation, view.submitted and view.submitted.input, output)
    return searchable("\n".join(part[:SEARCHED_CHARS] for part in parts if part))
