"""Carries a provider's HTTP over aiohttp, which takes far less CPU for each piece of a stream.

The SDKs offer such a transport themselves, but theirs waits for ever on a server that stops reading
a request, and drops TCP keep-alive. Requests through a proxy stay on httpx2's own transport.
"""

import asyncio
import socket
import ssl
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from io import BytesIO
from typing import Any

import aiohttp
import httpx2
from yarl import URL

from toolbus.wire.base import KIB

# These two are the defaults of the vendors' SDKs.
MAX_CONNECTIONS = 1000
IDLE_SECONDS = 5.0
CHECK_SECONDS = 1.0
MAX_HEADER_BYTES = 100 * KIB
# A NAT forgets a connection that is quiet for minutes, as one is until an unstreamed reply comes.
PROBE_AFTER_SECONDS = 60


def use_aiohttp(client: httpx2.AsyncClient) -> None:
    """Replace the client's transport. Giving one to its constructor would switch proxies off."""
    client._transport = _Transport()


def new_client(headers: dict[str, str]) -> httpx2.AsyncClient:
    """A client for an API that is called with no SDK."""
    client = httpx2.AsyncClient(
        headers={"content-type": "application/json"} | headers,
        limits=httpx2.Limits(max_connections=MAX_CONNECTIONS, keepalive_expiry=IDLE_SECONDS),
    )
    use_aiohttp(client)
    return client


class _Transport(httpx2.AsyncBaseTransport):
    def __init__(self) -> None:
        self._ssl_context = _ssl_context()
        self._session: aiohttp.ClientSession | None = None
        """It is made by the first request, since an adapter is built away from its event loop."""

    def _new_session(self) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(
                ssl=self._ssl_context,
                limit=MAX_CONNECTIONS,
                keepalive_timeout=IDLE_SECONDS,
                socket_factory=_new_socket,
            ),
            # Cookies and compression are handled by the httpx2 client, as are redirects.
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            max_field_size=MAX_HEADER_BYTES,
        )

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        self._session = self._session or self._new_session()
        limits = httpx2.Timeout(None, **request.extensions["timeout"])
        # aiohttp does not time the upload, so one limit covers that and the steps around it.
        steps = (limits.connect, limits.write, limits.read)
        with _as_httpx_errors():
            async with asyncio.timeout(None if None in steps else sum(filter(None, steps))):
                response = await self._session.request(
                    request.method,
                    URL(str(request.url), encoded=True),
                    headers=request.headers.multi_items(),
                    data=BytesIO(await request.aread()),
                    allow_redirects=False,
                    timeout=aiohttp.ClientTimeout(
                        sock_connect=limits.connect, sock_read=limits.read
                    ),
                )
        return httpx2.Response(
            response.status, headers=response.raw_headers, stream=_Body(response)
        )

    async def aclose(self) -> None:
        if self._session:
            await self._session.close()


class _Body(httpx2.AsyncByteStream):
    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response
        self._check_later()

    def _check_later(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(CHECK_SECONDS, self._check)

    def _check(self) -> None:
        """At a malformed chunk aiohttp closes the connection, and leaves its reader waiting."""
        content, connection = self._response.content, self._response.connection
        if content.is_eof() or content.exception():
            return
        if connection is None or connection.closed:
            content.set_exception(aiohttp.ClientPayloadError())
        else:
            self._check_later()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        with _as_httpx_errors():
            while piece := await self._response.content.readany():
                yield piece

    async def aclose(self) -> None:
        self._timer.cancel()
        self._response.release()


@contextmanager
def _as_httpx_errors() -> Iterator[None]:
    try:
        yield
    except aiohttp.ConnectionTimeoutError as error:
        raise httpx2.ConnectTimeout(str(error)) from error
    except TimeoutError as error:
        raise httpx2.ReadTimeout(str(error)) from error
    except aiohttp.ClientPayloadError:
        # Its own text has a status of 400, which no server has sent.
        raise httpx2.ReadError("the connection broke off before the reply's end") from None
    except aiohttp.ClientResponseError as error:
        # Its own text quotes the URL, which may have a secret in its query.
        raise httpx2.RemoteProtocolError(error.message) from None
    except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
        raise httpx2.NetworkError(str(error)) from error


def _new_socket(address: tuple[Any, ...]) -> socket.socket:
    new = socket.socket(*address[:3])
    new.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    if sys.platform == "linux":
        new.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, PROBE_AFTER_SECONDS)
    return new


def _ssl_context() -> ssl.SSLContext:
    """On Linux, httpx2's usual context reads the system's certificates again for each connection.

    That would block the event loop for 30 ms each time. Python's context reads them once.
    """
    context = httpx2.create_ssl_context()
    reads_again = sys.platform == "linux" and type(context) is not ssl.SSLContext
    if reads_again and ssl.get_default_verify_paths().cafile:
        return ssl.create_default_context()
    return context
