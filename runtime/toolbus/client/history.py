"""Finding a run in the topics, by the partition that its id leads to."""

import logging
from contextlib import suppress

from toolbus.bus import Delivery, Span, read_spans
from toolbus.catalog import Deployment
from toolbus.wire.base import Decoder, NewerFormat, Unreadable
from toolbus.wire.events import (
    CallProgress,
    ConversationDeleted,
    Event,
    EventBatch,
    RunSubmitted,
    TextDelta,
)
from toolbus.wire.ids import conversation_key
from toolbus.wire.inbox import Message
from toolbus.wire.topics import AGGREGATOR_GROUP, DELTAS, EVENTS, INBOX

log = logging.getLogger(__name__)

FIRST_WINDOW = 500
# Between the clocks of the brokers that lead `inbox` and `events`.
CLOCK_SLACK = 5.0

_decode_events: Decoder[EventBatch] = Decoder(EventBatch)
_decode_message: Decoder[Message] = Decoder(Message)


def events_in(record: Delivery) -> tuple[Event, ...]:
    try:
        events = _decode_events(record.value).events
    except (Unreadable, NewerFormat) as error:
        log.error("Skipping events of run %r: %s", record.key[:100], error)
        return ()
    if record.partition.topic != DELTAS.name:
        return events
    # Executors write here, and must not be able to pass off a run's result.
    return tuple(e for e in events if isinstance(e, TextDelta | CallProgress) and not e.seq)


async def run_history(deployment: Deployment, run: str) -> list[Event]:
    """The run's numbered events, in order. Reads backwards, so a recent run is found quickly."""
    partition = deployment.partition(EVENTS, run)
    start, end = (await deployment.bus.spans(EVENTS.name))[partition]
    found: list[Event] = []
    oldest_read, window = float("inf"), FIRST_WINDOW

    def take(record: Delivery) -> None:
        nonlocal oldest_read
        oldest_read = min(oldest_read, record.at)
        if record.key in (run, conversation_key(run)):
            found.extend(events_in(record))

    def submitted_at() -> float:
        return max((event.at for event in found if isinstance(event, RunSubmitted)), default=0)

    # A first event may be a replay, with the rest of the run before it. None precedes the submit.
    while end > start and oldest_read > submitted_at() - CLOCK_SLACK:
        span = Span(max(start, end - window), end)
        await read_spans(deployment.bus, {partition: span}, take)
        end, window = span.start, window * 4
    # An id can be used again once its conversation has expired; only the latest use counts.
    since = submitted_at()
    if any(isinstance(event, ConversationDeleted) and event.at >= since for event in found):
        return []
    by_number = {event.seq: event for event in found if event.seq and event.at >= since}
    return [by_number[number] for number in sorted(by_number)]


async def unfolded_message(deployment: Deployment, run: str) -> Message | None:
    """The run's first record, if it lies where the aggregator may not have been yet."""
    partition = deployment.partition(INBOX, run)
    folded = (await deployment.bus.committed(AGGREGATOR_GROUP)).get(partition, 0)
    start, end = (await deployment.bus.spans(INBOX.name))[partition]
    found: list[Message] = []

    def take(record: Delivery) -> None:
        if run.encode() in (record.value or b""):
            with suppress(Unreadable, NewerFormat):
                found.append(_decode_message(record.value))

    await read_spans(deployment.bus, {partition: Span(max(start, folded), end)}, take)
    return next((message for message in found if message.id == run), None)
