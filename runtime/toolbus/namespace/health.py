"""How much work waits for a consumer group, and how many members it has."""

from collections.abc import Iterable
from typing import NamedTuple

from toolbus.bus import Bus, Partition
from toolbus.wire import topics
from toolbus.wire.tools import ToolEntry


class Queue(NamedTuple):
    topic: str
    group: str


class Health(NamedTuple):
    lag: int
    replicas: int


ROLE_QUEUES = {
    "aggregator": Queue(topics.INBOX.name, topics.AGGREGATOR_GROUP),
    "model-worker": Queue(topics.MODEL_REQUESTS.name, topics.MODEL_WORKER_GROUP),
}


def queue_of(tool: ToolEntry) -> Queue:
    return Queue(tool.route.topic, topics.executor_group(tool.owner))


async def health_of(bus: Bus, queues: Iterable[Queue]) -> dict[Queue, Health]:
    """A queue whose topic does not exist is left out."""
    existing = await bus.topics()
    groups: dict[str, tuple[dict[Partition, int], int]] = {}
    found = {}
    for queue in dict.fromkeys(each for each in queues if each.topic in existing):
        if queue.group not in groups:
            groups[queue.group] = await bus.committed(queue.group), await bus.members(queue.group)
        committed, members = groups[queue.group]
        spans = (await bus.spans(queue.topic)).items()
        lag = sum(span.end - max(span.start, committed.get(each, 0)) for each, span in spans)
        found[queue] = Health(lag, members)
    return found
