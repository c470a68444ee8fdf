"""Deleting a conversation, and seeing that it has gone."""

import asyncio
from collections.abc import Sequence
from contextlib import AsyncExitStack

from toolbus.blobs import open_blobs
from toolbus.bus import Delivery, is_embedded
from toolbus.cli.process import CONFIRM_SECONDS, existing_client
from toolbus.client.history import events_in
from toolbus.client.messages import check_conversation
from toolbus.errors import NotFound
from toolbus.services.aggregator import aggregator
from toolbus.wire.events import ConversationDeleted
from toolbus.wire.ids import key_of_conversation
from toolbus.wire.topics import EVENTS


async def erase(url: str, namespace: str, name: str, blobs: str | None) -> str:
    key = key_of_conversation(check_conversation(name))
    notices: asyncio.Queue[ConversationDeleted] = asyncio.Queue()

    async def read(records: Sequence[Delivery]) -> None:
        for event in (each for r in records if r.key == key for each in events_in(r)):
            if isinstance(event, ConversationDeleted):
                notices.put_nowait(event)

    async with AsyncExitStack() as stack:
        client = await stack.enter_async_context(existing_client(url, namespace))
        deployment = await client._open()
        partition = deployment.partition(EVENTS, key)
        end = (await deployment.bus.spans(EVENTS.name))[partition].end
        stack.push_async_callback(deployment.bus.follow({partition: end}, read).close)
        await client.delete(name)
        if is_embedded(url):
            # No other process can be serving the file.
            folding = aggregator(deployment, blobs=open_blobs(blobs, namespace))
            await stack.enter_async_context(folding)
        try:
            notice = await asyncio.wait_for(notices.get(), CONFIRM_SECONDS)
        except TimeoutError:
            return "requested; it happens when an aggregator reads it"
    if not notice.existed:
        raise NotFound(
            f"There is no conversation {name!r}: it has expired or been deleted, or the name is "
            "wrong. `toolbus runs show RUN` gives a run's conversation."
        )
    return "deleted"
