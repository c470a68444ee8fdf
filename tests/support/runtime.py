"""Fixtures that run an agent in this process."""

from contextlib import AsyncExitStack

import pytest

from tests.support.processes import new_namespace
from tests.support.vendors import VENDORS, AnthropicServer, ResponsesServer
from toolbus import Agent, Runtime


@pytest.fixture
def runtime():
    """A Runtime with one agent, named "agent", that may call all of `tools`."""

    def build(model, *tools, bus="memory://", lifespan=None, namespace=None, blobs=None, **options):
        agent = Agent("agent", model=model, **{"tools": ["*"]} | options)
        namespace = namespace or new_namespace()
        return Runtime([agent], tools, bus=bus, lifespan=lifespan, namespace=namespace, blobs=blobs)

    return build


@pytest.fixture
def quick_leases(monkeypatch):
    monkeypatch.setattr("toolbus.roles.claims.RENEW_SECONDS", 0.05)


@pytest.fixture
def quick_retries(monkeypatch):
    monkeypatch.setattr("toolbus.fold.timers.FIRST_DELAY", 0.01)


@pytest.fixture
async def serve(monkeypatch):
    """Starts a stand-in and points its vendor's variables at it. It must reject nothing."""
    servers = []

    async def start(vendor):
        servers.append(await stack.enter_async_context(vendor(None)))
        for name, value in servers[-1].env.items():
            monkeypatch.setenv(name, value)
        return servers[-1]

    async with AsyncExitStack() as stack:
        yield start
    assert [reason for server in servers for reason in server.rejected] == []


@pytest.fixture
async def anthropic(serve):
    return await serve(AnthropicServer)


@pytest.fixture
async def openai(serve):
    return await serve(ResponsesServer)


@pytest.fixture(params=VENDORS)
async def server(serve, request):
    """Runs a test once for each API."""
    return await serve(request.param)


def report(seen):
    """A last step for a script."""
    return " | ".join(f"{result.status}: {result.content}" for result in seen.results)
