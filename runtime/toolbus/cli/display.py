"""A run's turns and calls on standard error: live in a terminal, and a line each elsewhere."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.text import Text

from toolbus.cli.output import one_line
from toolbus.core.view import RunView
from toolbus.wire import events
from toolbus.wire.reports import CallReport

_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_STYLES = {"ok": "green", "queued": "cyan", "running": "cyan", "awaiting_approval": "yellow"}
_OPEN = ("queued", "running", "awaiting_approval")


def _spin() -> str:
    return _SPINNER[int(time.monotonic() * 12) % len(_SPINNER)]


def _line(*parts: str | tuple[str, str]) -> Text:
    return Text.assemble(*parts, no_wrap=True, overflow="ellipsis")


def call_line(call: CallReport) -> Text:
    style = _STYLES.get(call.status, "red")
    mark = _spin() if call.status in _OPEN else "✓" if call.status == "ok" else "✗"
    arguments = ", ".join(
        f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in call.arguments.items()
    )
    # A quick read reports nothing until it is done, so "queued" could be wrong.
    facts = [{"queued": "sent"}.get(call.status, call.status.replace("_", " "))]
    if call.duration is not None:
        facts.append(f"{call.duration:.2f} s")
    if call.attempts > 1:
        facts.append(f"{call.attempts} attempts")
    if call.status == "awaiting_approval":
        facts.append(f"call {call.id}")
    return _line(
        (f"  {mark} ", style),
        (one_line(call.tool, 64), "bold"),
        f"({one_line(arguments, 48)})  ",
        (", ".join(facts), style),
        (f"  {one_line(call.summary or call.error or '', 200)}".rstrip(), "dim"),
    )


def _retry_line(event: events.TurnRetrying) -> Text:
    text = f"  {one_line(event.message, 300)} Trying again in {event.delay:.1f} s."
    return Text(text, "yellow")


class Display:
    """Prints each turn and call when it has finished."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._view = RunView()

    def show(self, event: events.Event) -> None:
        self._view.apply(event)
        match event:
            case events.TurnFinished():
                self._print(_line((f"Turn {event.turn}", "bold")))
            case events.TurnRetrying():
                self._print(_retry_line(event))
            case events.RunFinished(result=result):
                tokens = result.usage.input_tokens + result.usage.output_tokens
                facts = f"turns: {result.turns}, calls: {len(result.calls)}"
                facts += f", tokens: {tokens}" if tokens else ""
                self._print(Text(f"Run {result.id} {result.status} ({facts})\n", "dim"))
            case _:
                self._show_call(event)

    def _show_call(self, event: events.Event) -> None:
        if isinstance(event, events.CallFinished):
            self._print(call_line(event.report))
        elif isinstance(event, events.ApprovalRequested) and event.call in self._view.calls:
            self._print(call_line(self._view.calls[event.call]))

    def _print(self, line: Text) -> None:
        self._console.print(line, soft_wrap=not self._console.is_terminal)

    @contextmanager
    def suspended(self) -> Iterator[None]:
        yield


class _LiveDisplay(Display):
    """Redraws the current turn in place, with its calls in the model's order."""

    def __init__(self, console: Console) -> None:
        super().__init__(console)
        self._calls: tuple[str, ...] = ()
        self._waiting = "Waiting for the run to start"
        self.live = Live(
            console=console, get_renderable=self._render, transient=True, refresh_per_second=12
        )

    def show(self, event: events.Event) -> None:
        super().show(event)
        if isinstance(event, events.TurnStarted):
            self._waiting = f"Turn {event.turn}: asking {one_line(event.model, 80)}"

    def _show_call(self, event: events.Event) -> None:
        if isinstance(event, events.CallRequested):
            self._calls += (event.call,)
        elif isinstance(event, events.CallFinished):
            reports = [self._view.calls[id] for id in self._calls]
            if not any(report.status in _OPEN for report in reports):
                self._calls, self._waiting = (), "Waiting for a model worker"
                for report in reports:
                    self._print(call_line(report))

    def _render(self) -> RenderableType:
        if calls := self._calls:
            return Group(*(call_line(self._view.calls[id]) for id in calls))
        return _line((f"{_spin()} {self._waiting}", "cyan"))

    @contextmanager
    def suspended(self) -> Iterator[None]:
        self.live.stop()
        try:
            yield
        finally:
            self.live.start()


@contextmanager
def open_display() -> Iterator[Display]:
    console = Console(stderr=True, highlight=False)
    if not console.is_terminal:
        yield Display(console)
        return
    display = _LiveDisplay(console)
    with display.live:
        yield display
