from contextlib import AsyncExitStack

import pytest

from tests.providers.harness import Link
from tests.support.vendors import VENDORS
from toolbus.providers import load_provider
from toolbus.wire.agents import ModelSpec


@pytest.fixture(params=[True, False], ids=["streamed", "plain"])
def stream(request):
    return request.param


@pytest.fixture(params=VENDORS)
def vendor(request):
    return request.param


@pytest.fixture
async def connect(monkeypatch):
    """Starts a stand-in, and loads the provider that its variables point at."""
    async with AsyncExitStack() as stack:

        async def connect(vendor, stream=True, **variables) -> Link:
            server = await stack.enter_async_context(vendor(None))
            for name, value in (server.env | variables).items():
                monkeypatch.setenv(name, value)
            provider = await load_provider(ModelSpec(name=server.model))
            stack.push_async_callback(provider.close)
            return Link(server, provider, stream)

        yield connect


@pytest.fixture
async def link(connect, vendor, stream):
    return await connect(vendor, stream)
