"""Reaching a server: as a child process, or over streamable HTTP."""

import logging
import os
import threading
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any

import httpx2
from mcp import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from toolbus.errors import ConfigError
from toolbus.providers.account import is_http_url
from toolbus.toolkits.mcp.config import Server
from toolbus.toolkits.mcp.exchange import HttpClient
from toolbus.toolkits.variables import expand
from toolbus.wire.base import KIB, MIB

log = logging.getLogger("toolbus.toolkits.mcp")

CONNECT_SECONDS = 10.0
# At the SDK's own limit of 1 MiB, a write that returns an image would end as `unknown`.
MAX_EVENT_BYTES = 32 * MIB


def transport(name: str, server: Server) -> AbstractAsyncContextManager[Any]:
    return _over_http(server) if server.url else _as_child(name, server)


@asynccontextmanager
async def _over_http(server: Server) -> AsyncIterator[Any]:
    url = expand(server.url or "")
    if not is_http_url(url):
        raise ConfigError('Its "url" must start with http:// or https://.')
    headers = {name: expand(value, secret=True) for name, value in server.headers.items()}
    async with (
        HttpClient(headers=headers, timeout=httpx2.Timeout(CONNECT_SECONDS, read=None)) as http,
        streamable_http_client(
            url,
            http_client=http,
            max_sse_event_size=MAX_EVENT_BYTES,
            keep_open_on_network_error=True,
        ) as streams,
    ):
        yield streams


@asynccontextmanager
async def _as_child(name: str, server: Server) -> AsyncIterator[Any]:
    """Start the server with only its `env` and basics such as PATH, so it gets none of our keys."""
    parameters = StdioServerParameters(
        command=expand(server.command or ""),
        args=list(map(expand, server.args)),
        env={variable: expand(value) for variable, value in server.env.items()},
        cwd=server.cwd and expand(server.cwd),
    )
    reading, writing = os.pipe()
    threading.Thread(target=_log_lines, args=(name, reading), daemon=True).start()
    with os.fdopen(writing, "w") as errors:
        async with stdio_client(parameters, errors) as streams:
            yield streams


def _log_lines(name: str, pipe: int) -> None:
    """Log a server's stderr. The log masks secrets and keeps control codes from the terminal."""
    with os.fdopen(pipe, errors="replace") as lines:
        while line := lines.readline(64 * KIB):
            log.info("%s says: %s", name, line.rstrip())
