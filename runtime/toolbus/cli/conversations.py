"""`toolbus conversations delete`."""

import asyncio
from collections.abc import Sequence
from contextlib import AsyncExitStack
from typing import Annotated

import typer

from toolbus.blobs import open_blobs
from toolbus.bus import Delivery, is_embedded
from toolbus.cli import options
from toolbus.cli.options import DEFAULT_KAFKA, DEFAULT_NAMESPACE
from toolbus.cli.output import print_rows
from toolbus.cli.process import async_command, existing_client
from toolbus.client.client import reader_of
from toolbus.client.messages import check_conversation
from toolbus.errors import NotFound
from toolbus.roles.aggregator import aggregator
from toolbus.runs.history import events_in
from toolbus.runs.reader import CONFIRM_SECONDS
from toolbus.wire.events import ConversationDeleted
from toolbus.wire.ids import key_of_conversation
from toolbus.wire.topics import EVENTS

conversations = typer.Typer(help="Erase a conversation.", no_args_is_help=True)


@conversations.command()
@async_command
async def delete(
    name: Annotated[str, typer.Argument(metavar="NAME", help="As `runs show` gives it.")],
    blobs: options.Blobs = None,
    bus: options.Bus = DEFAULT_KAFKA,
    namespace: options.Namespace = DEFAULT_NAMESPACE,
    json: options.Json = False,
) -> None:
    """Cancel a conversation's runs, and erase its history and its blobs.

    Its records stay in the bus's topics until their retention ends. --blobs is needed only on a
    SQLite file; on Kafka the aggregator has it.
    """
    key = key_of_conversation(check_conversation(name))
    notices: asyncio.Queue[ConversationDeleted] = asyncio.Queue()

    async def read(records: Sequence[Delivery]) -> None:
        for event in (each for r in records if r.key == key for each in events_in(r)):
            if isinstance(event, ConversationDeleted):
                notices.put_nowait(event)

    async with AsyncExitStack() as stack:
        client = await stack.enter_async_context(existing_client(bus, namespace))
        opened = (await reader_of(client)).namespace
        partition = opened.partition(EVENTS, key)
        end = (await opened.bus.spans(EVENTS.name))[partition].end
        stack.push_async_callback(opened.bus.follow({partition: end}, read).close)
        await client.delete(name)
        if is_embedded(bus):
            # No other process can be serving a SQLite file, so run the aggregator here.
            role = aggregator(opened, blobs=open_blobs(blobs, namespace))
            await stack.enter_async_context(role)
        try:
            notice = await asyncio.wait_for(notices.get(), CONFIRM_SECONDS)
        except TimeoutError:
            notice = None
    if notice and not notice.existed:
        raise NotFound(
            f"There is no conversation {name!r}: it has expired or been deleted, or the name is "
            "wrong. `toolbus runs show RUN` gives a run's conversation."
        )
    outcome = "deleted" if notice else "requested; it happens when an aggregator reads it"
    columns = ["conversation", "outcome"]
    print_rows([{"conversation": name, "outcome": outcome}], columns, as_json=json)
