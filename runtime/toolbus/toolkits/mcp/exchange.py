"""Records how far a call to an MCP server got, which the SDK's errors do not say.

The SDK raises the same `MCPError` for a server's refusal as for a 504, a broken stream or bad JSON,
and it follows a redirect by sending the call again.
"""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import httpx2
from mcp import MCPError
from mcp_types import jsonrpc

# These codes mean that the server did not start on the request. Most other codes can also come
# from the SDK itself, or from a tool that failed half way.
_REFUSALS = {
    jsonrpc.METHOD_NOT_FOUND,
    jsonrpc.INVALID_PARAMS,
    jsonrpc.HEADER_MISMATCH,
    jsonrpc.MISSING_REQUIRED_CLIENT_CAPABILITY,
    jsonrpc.UNSUPPORTED_PROTOCOL_VERSION,
    jsonrpc.URL_ELICITATION_REQUIRED,
}
# Servers on the official SDKs report a tool's crash, or a result that they could not validate, in
# the form of a refusal. Only these words tell that the tool ran.
_CRASH = re.compile(
    r"(Error executing tool [^\s:]+(: )?)+$"
    r"|(MCP error -32602: )?Output validation error"
    r"|MCP error -32603"
)


@dataclass(slots=True)
class Exchange:
    repeatable: bool
    status: int | None = None
    """The status of the latest HTTP response to the call."""
    begun: bool = False
    """Whether the server has sent a result, even one that only asks for another round."""

    def was_refused(self, error: MCPError) -> bool:
        """Whether the server itself said, with this error, that the call did not run."""
        if self.begun or is_crash(error.message):
            return False
        if self.status is None or self.status < 300:
            return error.code in _REFUSALS
        return 400 <= self.status < 500


# The SDK sends each message in the context of the task that it came from.
_current: ContextVar[Exchange | None] = ContextVar("exchange", default=None)


@contextmanager
def recording(exchange: Exchange) -> Iterator[None]:
    token = _current.set(exchange)
    try:
        yield
    finally:
        _current.reset(token)


def is_crash(text: str) -> bool:
    return bool(_CRASH.match(text))


async def note_results(message: Any, call_next: Any) -> Any:
    """Mark the current call as begun when a result arrives. This is middleware for the SDK."""
    result = await call_next(message)
    if message.method == "tools/call" and (exchange := _current.get()):
        exchange.begun = True
    return result


class HttpClient(httpx2.AsyncClient):
    """Notes each call's status, and sends a call that is not repeatable only once."""

    _endpoint: httpx2.URL | None = None

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        exchange = _current.get()
        if exchange is None or not await _is_call(request):
            response = await super().send(request, **options)
            if request.method == "POST" and response.is_success:
                self._endpoint = request.url
            return response
        if not exchange.repeatable:
            # Many servers redirect every request to add a slash, so use the last URL that worked.
            request.url = self._endpoint or request.url
        # An earlier status says nothing about this request, should it get no response.
        exchange.status = None
        response = await super().send(request, **options)
        exchange.status = response.status_code
        if not exchange.repeatable:
            response.next_request = None
        return response


async def _is_call(request: httpx2.Request) -> bool:
    if request.method != "POST":
        return False
    return bool(json.loads(await request.aread()).get("method") == "tools/call")
