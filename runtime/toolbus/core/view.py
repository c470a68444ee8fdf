"""A run as its events show it, for the client and the command line alike."""

from dataclasses import dataclass, field
from typing import Any

from toolbus.wire import events
from toolbus.wire.reports import CallReport, RunResult
from toolbus.wire.transcript import Usage


@dataclass(slots=True)
class RunView:
    submitted: events.RunSubmitted | None = None
    final: RunResult | None = None
    seq: int = 0
    turns: int = 0
    usage: Usage = field(default_factory=Usage)
    calls: dict[str, CallReport] = field(default_factory=dict)

    def apply(self, event: events.Event) -> None:
        """Take the run's next event. Repeats and notices change nothing."""
        if event.seq <= self.seq:
            return
        self.seq = event.seq
        match event:
            case events.RunSubmitted():
                self.submitted = event
            case events.TurnStarted():
                self.turns = event.turn
            case events.TurnFinished():
                self.usage += event.usage
            case events.RunFinished():
                self.final = event.result
            case _:
                self._apply_to_call(event)

    def _apply_to_call(self, event: events.Event) -> None:
        match event:
            case events.CallRequested():
                self.calls[event.call] = CallReport(
                    id=event.call, tool=event.tool, arguments=event.arguments, status="queued"
                )
            case events.CallStarted():
                self._change(event.call, status="running", attempts=event.attempts)
            case events.CallRetrying():
                self._change(
                    event.call, status="queued", attempts=event.attempts, error=event.error
                )
            case events.ApprovalRequested():
                self._change(event.call, status="awaiting_approval")
            case events.ApprovalDecided():
                self._change(event.call, status="queued", decided_by=event.by)
            case events.CallFinished():
                self.calls[event.report.id] = event.report

    def _change(self, call: str, **changes: Any) -> None:
        if call in self.calls:
            self.calls[call] = self.calls[call].model_copy(update=changes)

    def result(self) -> RunResult | None:
        """None until the run's first or last event has been seen."""
        if self.final or self.submitted is None:
            return self.final
        calls = list(self.calls.values())
        waiting = any(call.status == "awaiting_approval" for call in calls)
        return RunResult(
            id=self.submitted.run,
            conversation=self.submitted.conversation,
            agent=self.submitted.agent,
            status="awaiting_approval" if waiting else "running",
            usage=self.usage,
            turns=self.turns,
            calls=calls,
        )
