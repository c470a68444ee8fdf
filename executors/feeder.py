"""Starts one run for each record of your own topic: `python executors/feeder.py TOPIC AGENT`."""

import asyncio
import os
import sys

from aiokafka import AIOKafkaConsumer

from toolbus import Client, ConfigError


async def feed(topic: str, agent: str) -> None:
    bus = os.environ.get("TOOLBUS_BUS", "kafka://127.0.0.1:9092")
    records = AIOKafkaConsumer(
        topic,
        bootstrap_servers=bus.removeprefix("kafka://"),
        group_id=f"feeder-{agent}",
        enable_auto_commit=False,
        auto_offset_reset="earliest",
    )
    async with (
        records,
        Client(bus, namespace=os.environ.get("TOOLBUS_NAMESPACE", "toolbus")) as client,
    ):
        async for record in records:
            # A record that comes again has the same place, and so finds its first run.
            place = f"{record.topic}:{record.partition}:{record.offset}"
            text = (record.value or b"").decode(errors="replace")
            if text.strip():
                print(place, (await client.submit(agent, text, id=place)).id, flush=True)
            # Only now: a crash before this line repeats the submit, and loses nothing.
            await records.commit()


if __name__ == "__main__":
    try:
        asyncio.run(feed(*sys.argv[1:]))
    except ConfigError as error:
        sys.exit(str(error))
