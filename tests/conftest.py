import os

import pytest

pytest_plugins = ["tests.support.kafka"]


@pytest.fixture(autouse=True)
def _no_outside_settings(monkeypatch):
    """No test may reach a vendor, or pick up the developer's own deployment."""
    for name in list(os.environ):
        if name.startswith(("ANTHROPIC_", "OPENAI_", "GEMINI_", "GOOGLE_", "TOOLBUS_")):
            monkeypatch.delenv(name)
