"""A program that uses `Client`, for either release: each line is a request, in JSON."""

import asyncio
import json
import os
import sys

from toolbus import Client


async def answer(client, request):
    handle = await client.submit(**request["submit"])
    events = [event async for event in handle.events()]
    numbers = [event.seq for event in events if event.seq]
    assert numbers == list(range(1, len(numbers) + 1)), numbers
    result = await handle.result()
    assert await client.get(handle.id) == result
    print(json.dumps({"n": request["n"], "result": result.model_dump(mode="json")}), flush=True)


async def main():
    bus, namespace = os.environ["TOOLBUS_BUS"], os.environ["TOOLBUS_NAMESPACE"]
    async with Client(bus, namespace=namespace) as client, asyncio.TaskGroup() as tasks:
        while line := await asyncio.to_thread(sys.stdin.readline):
            tasks.create_task(answer(client, json.loads(line)))


if __name__ == "__main__":
    asyncio.run(main())
