"""Going on with a partition after a loss of data, without doing anything a second time.

What is left may be older than what really happened. So no run that was open goes on: each is
failed, and its open writes become `unknown`.
"""

import logging
from contextlib import suppress

from toolbus.bus import Bus, Delivery, Partition, Span, read_spans
from toolbus.core.aborts import after_loss
from toolbus.core.commands import Command
from toolbus.core.draft import Place
from toolbus.core.recovery import SurvivingRuns
from toolbus.errors import ConfigError
from toolbus.services.aggregator.checkpoints import Checkpoints, awake
from toolbus.services.aggregator.folding import Folding
from toolbus.services.aggregator.outbox import Outbox
from toolbus.wire.base import NewerFormat, Unreadable
from toolbus.wire.events import EventBase, read_events
from toolbus.wire.inbox import Message
from toolbus.wire.topics import EVENTS, INBOX

log = logging.getLogger(__name__)


async def accept_loss(
    bus: Bus, folding: Folding, checkpoints: Checkpoints, outbox: Outbox, loss_end: int
) -> None:
    """Records from `loss_end` on were appended after the loss, and are folded as usual later.

    The partition must end with a recent record, whose time is taken for the bus's.
    """
    number = folding.partition.number
    span = (await bus.spans(INBOX.name))[folding.partition]
    surviving = await _read_events(bus, number)
    is_intact = await _matches_checkpoint(bus, folding, span)
    resume_at = min(max(loss_end, folding.offset if is_intact else 0), span.end)
    tail_start = folding.offset if is_intact else span.end
    folded: list[Command] = []
    now = 0.0

    def take(delivery: Delivery) -> None:
        nonlocal now
        now = delivery.at
        with suppress(Unreadable, NewerFormat):
            record = folding.read(delivery)
            if delivery.offset >= resume_at:
                if surviving and isinstance(record, Message):
                    surviving.open.pop(record.id, None)
            # Where the checkpoint no longer fits the log, only the runs that nobody has heard of
            # can be told from those that it covers.
            elif delivery.offset >= tail_start or (
                surviving and isinstance(record, Message) and record.id not in surviving
            ):
                folded.extend(folding.fold(record, delivery) or ())

    await read_spans(bus, {folding.partition: span}, take)
    # The commands of those records are not sent, since that would set their work going again.
    commands: list[Command] = [each for each in folded if isinstance(each, EventBase)]
    for key, kept in folding.conversations.items():
        state = awake(kept)
        if state and (state.run or state.resumable):
            folding.conversations[key], ending = after_loss(state, Place(number, 0, now))
            commands += ending
    if surviving:
        events = [each for each in commands if isinstance(each, EventBase)]
        commands = [each for each in commands if not isinstance(each, EventBase)]
        commands += surviving.endings(events, now)
    outbox.send(commands)
    await outbox.flush()
    folding.generation += 1
    folding.skip_to(resume_at)
    await checkpoints.rewrite(folding.conversations, folding.position, folding.checkpoint)


async def _matches_checkpoint(bus: Bus, folding: Folding, span: Span) -> bool:
    if folding.offset > span.end:
        return False
    last: list[Delivery] = []
    before = Span(max(folding.offset - 1, span.start), folding.offset)
    await read_spans(bus, {folding.partition: before}, last.append)
    return not any(map(folding.contradicts, last))


async def _read_events(bus: Bus, number: int) -> SurvivingRuns | None:
    surviving, partition = SurvivingRuns(), Partition(EVENTS.name, number)

    def take(delivery: Delivery) -> None:
        with suppress(Unreadable, NewerFormat):
            for event in read_events(delivery.value):
                surviving.add(event)

    try:
        await read_spans(bus, {partition: (await bus.spans(EVENTS.name))[partition]}, take)
    except ConfigError as error:
        log.warning("Some failed runs may go on showing as running. %s", error)
        return None
    return surviving
