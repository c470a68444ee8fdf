"""Filling an index once, for a command."""

from toolbus.bus import Bus, Delivery, Partition, Span, read_spans
from toolbus.client.history import CLOCK_SLACK, FIRST_WINDOW, events_in
from toolbus.index.store import RunIndex
from toolbus.wire.events import AnyEvent
from toolbus.wire.topics import EVENTS

# A run's summary is written once for each batch that changes it.
_BATCH_EVENTS = 2000


async def load_index(bus: Bus, since: float = 0) -> RunIndex:
    """It has every run that was submitted from `since` until now, and perhaps earlier ones."""
    index, batch = RunIndex(), list[AnyEvent]()

    def take(record: Delivery) -> None:
        batch.extend(events_in(record))
        if len(batch) >= _BATCH_EVENTS:
            index.add(batch)
            batch.clear()

    spans = await bus.spans(EVENTS.name)
    if since:
        spans = {each: await _reaching_back(bus, each, span, since) for each, span in spans.items()}
    await read_spans(bus, spans, take)
    index.add(batch)
    return index


async def _reaching_back(bus: Bus, partition: Partition, span: Span, since: float) -> Span:
    window, found = FIRST_WINDOW, list[Delivery]()
    while (start := span.end - window) > span.start:
        await read_spans(bus, {partition: Span(start, start + 1)}, found.append)
        if found and found[-1].at < since - CLOCK_SLACK:
            return Span(start, span.end)
        window *= 4
    return span
