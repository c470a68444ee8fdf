"""toolbus. Usage: peer_toolbus.py [kafka|writes|anthropic|embedded]"""

import asyncio
import os
import sys
import tempfile
from contextlib import AsyncExitStack
from pathlib import Path

import uvloop
from deployment import broker, fetch, roles
from harness import measure
from processes import HOST, child, free_port

from toolbus import Client, Runtime

HERE = Path(__file__).parent
WARM_UP_S = float(os.environ.get("WARM_UP_S", 5))
SCRAPE_S = 5


async def keep_scraping(ports: list[int]) -> None:
    while True:
        await asyncio.sleep(SCRAPE_S)
        for port in ports:
            await asyncio.to_thread(fetch, port, "/metrics")


async def main(mode: str = "kafka") -> None:
    os.environ["BENCH_MODE"] = mode
    async with AsyncExitStack() as stack:
        if mode == "anthropic":
            port = free_port()
            argv = [sys.executable, str(HERE / "anthropic_server.py"), str(port)]
            stack.enter_context(child("provider", argv, port))
            os.environ.update(ANTHROPIC_BASE_URL=f"http://{HOST}:{port}", ANTHROPIC_API_KEY="none")
        if mode == "embedded":
            from toolbus_app import bench

            file = Path(stack.enter_context(tempfile.TemporaryDirectory()), "bus.db")
            client = await stack.enter_async_context(Runtime([bench], bus=f"sqlite:///{file}"))
        else:
            url = stack.enter_context(broker())
            ports = stack.enter_context(roles(str(HERE / "toolbus_app.py")))
            stack.callback(asyncio.create_task(keep_scraping(ports)).cancel)
            client = await stack.enter_async_context(
                Client(url, namespace=os.environ["TOOLBUS_NAMESPACE"])
            )

        async def run_one(seed: int) -> object:
            return (await client.run("bench", str(seed))).output

        name = f"toolbus-{mode}" if mode in ("kafka", "embedded") else f"toolbus-kafka-{mode}"
        await measure(name, run_one, 0 if mode == "embedded" else WARM_UP_S)


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
