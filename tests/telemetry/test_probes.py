import asyncio
import http.client

import pytest

from toolbus.errors import ConfigError
from toolbus.telemetry import probes
from toolbus.telemetry.probes import serve_probes


def get(port, path):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
    try:
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read().decode().strip()
    finally:
        connection.close()


async def test_a_role_with_a_problem_is_alive_but_not_ready():
    problem = "restoring"
    with serve_probes("127.0.0.1", 0, lambda: problem) as port:
        assert await asyncio.to_thread(get, port, "/healthz") == (200, "ok")
        assert await asyncio.to_thread(get, port, "/readyz") == (503, "restoring")
        problem = None
        assert await asyncio.to_thread(get, port, "/readyz?verbose") == (200, "ok")
        assert (await asyncio.to_thread(get, port, "/"))[0] == 404


async def test_a_blocked_event_loop_is_not_healthy(monkeypatch):
    monkeypatch.setattr(probes, "ANSWER_SECONDS", 0.05)
    with serve_probes("127.0.0.1", 0, lambda: None) as port:
        assert get(port, "/healthz") == (503, "the event loop is blocked")


async def test_a_port_in_use_is_explained():
    with (
        serve_probes("127.0.0.1", 0, lambda: None) as port,
        pytest.raises(ConfigError, match="Choose another --port"),
        serve_probes("127.0.0.1", port, lambda: None),
    ):
        pass
