"""What a command's APP and --mcp stand for."""

import asyncio
import signal
import sys
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager, closing
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from toolbus.agent import spec_of
from toolbus.app import App, distinct_tools, load_app, service_name
from toolbus.bus import is_embedded, open_bus
from toolbus.client import Client
from toolbus.errors import ConfigError, NotFound
from toolbus.namespace import Namespace, find_namespace
from toolbus.runs import RunIndex, load_index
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
async def existing_namespace(url: str, namespace: str) -> AsyncIterator[Namespace]:
    # Opening a mistyped name would leave an empty database behind.
    if (file := url.removeprefix("sqlite:///")) != url and not Path(file).exists():
        raise NotFound(f"There is no file {file}. Check --bus.")
    async with open_bus(url, namespace) as bus:
        deployment = await find_namespace(bus)
        if deployment is None:
            raise NotFound(
                f"Namespace {namespace!r} does not exist on {url}. Check --namespace, or create "
                "it by starting a role or with `toolbus agents apply APP`."
            )
        yield deployment


@asynccontextmanager
async def existing_client(url: str, namespace: str) -> AsyncIterator[Client]:
    async with existing_namespace(url, namespace) as deployment, Client._on(deployment) as client:
        yield client


def load(app: str | None, mcp: Path | None) -> App:
    loaded = load_app(app) if app is not None else App("", [], [], None)
    if mcp is None:
        return loaded
    from toolbus.toolkits.mcp import mcp_servers

    tools = distinct_tools([*loaded.tools, *mcp_servers(mcp)])
    return replace(loaded, name=loaded.name or service_name(mcp.stem), tools=tools)


def choose_agent(app: str, loaded: App, wanted: str | None) -> str:
    names = [agent.name for agent in loaded.agents]
    if not names:
        raise ConfigError(f"{app} defines no agents. Assign an Agent(...) to a top-level name.")
    if wanted is None:
        called = {name for agent in loaded.agents for name in spec_of(agent).agents}
        callers = [name for name in names if name not in called]
        if len(callers) != 1:
            raise ConfigError(f"{app} has several agents. Give --agent: {', '.join(names)}.")
        return callers[0]
    if wanted not in names:
        raise NotFound(f"{app} has no agent named {wanted!r}. Choose from: {', '.join(names)}.")
    return wanted


@asynccontextmanager
async def open_index(url: str, namespace: str, since: float = 0) -> AsyncIterator[RunIndex]:
    async with existing_namespace(url, namespace) as deployment:
        with closing(await load_index(deployment.bus, since)) as index:
            yield index
