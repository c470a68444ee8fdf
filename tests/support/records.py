"""Looking at a bus directly."""

from toolbus.bus import read_spans


async def read_topic(bus, topic):
    records = []
    await read_spans(bus, await bus.spans(topic), records.append)
    return records


class Collector:
    """A group member that notes what it is given."""

    def __init__(self, bus, group, topics, on_assigned=None):
        self.records, self.partitions, self.revocations = [], None, 0
        self.commit_on_revoke = {}
        self._on_assigned = on_assigned
        self.subscription = bus.subscribe(group, topics, self)

    @property
    def values(self):
        return [record.value for record in self.records]

    def assigned(self, partitions):
        self.partitions = set(partitions)
        if self._on_assigned:
            self._on_assigned(self.subscription)

    def deliver(self, records):
        self.records += records

    async def revoked(self):
        self.revocations += 1
        self.partitions = None
        await self.subscription.commit(self.commit_on_revoke)

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        await self.subscription.close()
