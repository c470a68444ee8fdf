import pytest

from tests.support.processes import new_namespace
from toolbus.bus import open_bus


@pytest.fixture
async def bus(bus_url):
    async with open_bus(bus_url, new_namespace()) as opened:
        yield opened
