"""Putting one run's events in order. They come from two topics, and may repeat or overtake."""

from collections import deque

from toolbus.wire import events
from toolbus.wire.events import AddedEvent, AnyEvent, CallProgress, Event, TextDelta

MAX_EARLY_NOTICES = 1000
MAX_NOTICES = 100_000


class Timeline:
    """Numbered events come once each and in order. Text and progress fall between the start and
    the end of their turn or call, and the pieces of a streamed turn add up to its text."""

    def __init__(self) -> None:
        self.events: list[Event] = []
        self._next = 1
        self._waiting: dict[int, AnyEvent] = {}
        self._added: dict[int, Event] = {}
        """Events of added types that wait for the numbered event before them, by their number."""
        self._last_added = 0
        self._early: deque[TextDelta | CallProgress] = deque(maxlen=MAX_EARLY_NOTICES)
        self._attempt = (0, 0)
        self._text: list[str] | None = None
        """The text that the current attempt has streamed, or None between attempts."""
        self._length = 0
        self._calls_open: dict[str, bool] = {}

    @property
    def has_begun(self) -> bool:
        return bool(self.events)

    def add(self, event: AnyEvent) -> None:
        if self.events and isinstance(self.events[-1], events.RunFinished):
            return
        if isinstance(event, TextDelta | CallProgress):
            self._place(event)
        elif isinstance(event, AddedEvent):
            if event.number > self._last_added:
                self._added[event.number] = event
                self._take_added()
        elif event.seq >= self._next or isinstance(event, events.RunFinished):
            # After a loss of data, a run's end may have a number that was seen before.
            self._waiting.setdefault(max(event.seq, self._next), event)
            self._take_what_is_next()

    def begin_at_oldest(self) -> None:
        """Stop waiting for the run's first events, which may have passed their retention."""
        self._next = min(self._waiting, default=self._next)
        self._take_what_is_next()

    def _take_what_is_next(self) -> None:
        while event := self._waiting.pop(self._next, None):
            self._next += 1
            if not isinstance(event, events.UnknownEvent):
                self._follow(event)
                self.events.append(event)
            if self._added:
                self._take_added()
            for _ in range(len(self._early)):
                self._place(self._early.popleft())

    def _take_added(self) -> None:
        for number, event in sorted(self._added.items()):
            if isinstance(event, AddedEvent) and event.after < self._next:
                self.events.append(self._added.pop(number))
                self._last_added = number

    def _follow(self, event: Event) -> None:
        match event:
            case events.TurnStarted():
                self._attempt, self._text, self._length = (event.turn, event.attempt), [], 0
            case events.TurnFinished():
                self._complete_text(event)
                self._text = None
            case events.TurnRetrying() | events.RunFinished():
                self._text = None
            case events.CallRequested():
                self._calls_open[event.call] = True
            case events.CallFinished():
                self._calls_open[event.report.id] = False

    def _complete_text(self, finished: events.TurnFinished) -> None:
        """The last pieces may have been overtaken, lost, or never sent."""
        so_far = "".join(self._text or ())
        if finished.streamed and finished.text != so_far and finished.text.startswith(so_far):
            self.events.append(
                TextDelta(
                    run=finished.run,
                    stamp=finished.stamp,
                    seq=0,
                    at=finished.at,
                    turn=finished.turn,
                    attempt=self._attempt[1],
                    offset=len(so_far),
                    text=finished.text[len(so_far) :],
                )
            )

    def _place(self, notice: TextDelta | CallProgress) -> None:
        if len(self.events) >= MAX_NOTICES:
            return
        if isinstance(notice, CallProgress):
            if notice.call not in self._calls_open:
                self._early.append(notice)
            elif self._calls_open[notice.call]:
                self.events.append(notice)
        elif (notice.turn, notice.attempt) > self._attempt:
            self._early.append(notice)
        elif self._text is not None and (notice.turn, notice.attempt, notice.offset) == (
            *self._attempt,
            self._length,
        ):
            self._text.append(notice.text)
            self._length += len(notice.text)
            self.events.append(notice)
