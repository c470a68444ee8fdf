import os

import pytest

pytest_plugins = ["tests.support.kafka", "tests.support.processes"]


@pytest.fixture(autouse=True)
def _no_outside_settings(monkeypatch):
    """No test may reach a vendor, or pick up the developer's own deployment."""
    for name in list(os.environ):
        if name.startswith(("ANTHROPIC_", "OPENAI_", "GEMINI_", "GOOGLE_", "TOOLBUS_")):
            monkeypatch.delenv(name)


@pytest.fixture(params=["sqlite", pytest.param("kafka", marks=pytest.mark.kafka)])
def bus_url(request, tmp_path):
    """Runs a test once on each bus."""
    if request.param == "kafka":
        return request.getfixturevalue("kafka").url
    return f"sqlite:///{tmp_path / 'bus.db'}"
