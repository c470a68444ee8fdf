import pytest

from tests.support.processes import new_namespace
from toolbus import Agent, Runtime


@pytest.fixture
def runtime():
    """A Runtime with one agent, named "agent", that may call all of `tools`."""

    def build(model, *tools, bus="memory://", lifespan=None, namespace=None, **options):
        agent = Agent("agent", model=model, **{"tools": ["*"]} | options)
        namespace = namespace or new_namespace()
        return Runtime([agent], tools, bus=bus, lifespan=lifespan, namespace=namespace)

    return build


@pytest.fixture
def quick_leases(monkeypatch):
    monkeypatch.setattr("toolbus.services.holds.RENEW_SECONDS", 0.05)


@pytest.fixture
def quick_retries(monkeypatch):
    monkeypatch.setattr("toolbus.core.backoff.FIRST_DELAY", 0.01)
