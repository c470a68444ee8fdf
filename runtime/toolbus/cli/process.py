"""Running a command's coroutine: logs, the event loop and signals."""

import asyncio
import signal
import sys
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, TypeVar

from toolbus.bus import is_embedded, open_bus
from toolbus.catalog import Deployment, find_deployment
from toolbus.client import Client
from toolbus.errors import ConfigError, NotFound
from toolbus.telemetry.logs import configure_logging

T = TypeVar("T")

# How long a command waits to see that an aggregator has acted on it.
CONFIRM_SECONDS = 5.0


def run_async(
    main: Coroutine[Any, Any, T], log_level: str = "warning", log_format: str = "text"
) -> T:
    """SIGTERM, like Ctrl-C, cancels `main` and ends in `KeyboardInterrupt`."""
    configure_logging(log_level, as_json=log_format == "json")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if sys.platform == "win32":
        return asyncio.run(main)
    import uvloop

    async def cancellable() -> T:
        task = asyncio.current_task()
        assert task is not None
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
        return await main

    try:
        return uvloop.run(cancellable())
    except asyncio.CancelledError:
        raise KeyboardInterrupt from None


def require_kafka(bus: str) -> None:
    if is_embedded(bus):
        raise ConfigError(
            f"{bus} serves one process, and this command works with others. "
            "Give --bus kafka://HOST:PORT, or use `toolbus run APP TEXT`."
        )


@asynccontextmanager
async def existing_deployment(url: str, namespace: str) -> AsyncIterator[Deployment]:
    # Opening a mistyped name would leave an empty database behind.
    if (file := url.removeprefix("sqlite:///")) != url and not Path(file).exists():
        raise NotFound(f"There is no file {file}. Check --bus.")
    async with open_bus(url, namespace) as bus:
        deployment = await find_deployment(bus)
        if deployment is None:
            raise NotFound(
                f"Namespace {namespace!r} does not exist on {url}. Check --namespace, or create "
                "it by starting a role or with `toolbus agents apply APP`."
            )
        yield deployment


@asynccontextmanager
async def existing_client(url: str, namespace: str) -> AsyncIterator[Client]:
    async with existing_deployment(url, namespace) as deployment, Client._on(deployment) as client:
        yield client
