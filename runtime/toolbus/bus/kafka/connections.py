"""How clients reach the brokers: past a silent bootstrap server, and over a slow link.

Like `defects.py`, this uses aiokafka's private attributes. No other module does.
"""

import asyncio
import ssl
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial
from typing import Any

from aiokafka import errors
from aiokafka.client import AIOKafkaClient
from aiokafka.conn import AIOKafkaConnection, create_conn
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.protocol.produce import ProduceRequest

from toolbus.bus.base import SLOWEST_BYTES_PER_SECOND
from toolbus.bus.kafka.cluster import Cluster
from toolbus.bus.kafka.security import PREFIX, NoToken
from toolbus.errors import BusUnavailable, ConfigError, ToolbusError

CONNECT_SECONDS = 10.0
PROBE_SECONDS = 1.0
CHECK_SECONDS = 1.0
_REFUSED = (errors.AuthenticationFailedError, errors.IllegalSaslStateError)


class NoServerAnswers(OSError):
    def __init__(self, causes: Mapping[str, BaseException]) -> None:
        super().__init__(", ".join(f"{server}: {cause!r}" for server, cause in causes.items()))
        self.causes = causes


async def first_to_answer(cluster: Cluster) -> str:
    """Ask all bootstrap servers at once. aiokafka waits out each silent one before the next."""
    causes: dict[str, BaseException] = {}
    asking = {asyncio.create_task(_ask(cluster, each)): each for each in cluster.servers.split(",")}
    try:
        while asking:
            done, _ = await asyncio.wait(asking, return_when=asyncio.FIRST_COMPLETED)
            outcomes = {asking.pop(task): task.result() for task in done}
            for server, cause in outcomes.items():
                if cause is None:
                    return server
                causes[server] = cause
    finally:
        for task in asking:
            task.cancel()
    raise NoServerAnswers(causes)


async def _ask(cluster: Cluster, server: str) -> Exception | None:
    """Return the cause of any failure, which a client's `start` only logs."""
    try:
        async with asyncio.timeout(CONNECT_SECONDS):
            connection = await create_conn(*_address(server), **cluster.security)
            try:
                await connection.send(MetadataRequest([]))
            finally:
                connection.close()
    except Exception as error:
        return error
    return None


def _address(server: str) -> tuple[str, int]:
    host, _, port = server.rpartition(":")
    return host.strip("[]"), int(port)


async def diagnose(cluster: Cluster, causes: Mapping[str, BaseException]) -> ToolbusError:
    for server, cause in causes.items():
        if problem := _setting_at_fault(server, cause):
            return problem
    for server, listens in zip(causes, await asyncio.gather(*map(_listens, causes)), strict=True):
        if listens:
            return BusUnavailable(
                f"Kafka at {server} takes a connection, but gives no answer over "
                f"{cluster.security['security_protocol']}. Check the port, "
                f"{PREFIX}SECURITY_PROTOCOL, and whether it wants a {PREFIX}CERT_FILE."
            )
    return BusUnavailable(
        f"Cannot reach Kafka at {cluster.servers}. Check the address and that the broker is up, "
        "or start one on this machine with `toolbus broker`."
    )


def _setting_at_fault(server: str, cause: BaseException) -> ToolbusError | None:
    at = f"Kafka at {server}"
    if isinstance(cause, NoToken):
        return BusUnavailable(str(cause))
    if isinstance(cause, ssl.SSLCertVerificationError):
        return ConfigError(
            f"The certificate of {at} is not trusted ({cause.verify_message}). Set "
            f"{PREFIX}CA_FILE, and connect by a name that the certificate has."
        )
    if isinstance(cause, errors.UnsupportedSaslMechanismError):
        return ConfigError(f"{at} does not take this {PREFIX}SASL_MECHANISM ({cause}).")
    if isinstance(cause, _REFUSED) or "SaslAuthenticationFailed" in repr(cause):
        return ConfigError(
            f"{at} refused the credentials. Check {PREFIX}USERNAME, {PREFIX}PASSWORD and "
            f"{PREFIX}SASL_MECHANISM, or the OAuth token."
        )
    return None


async def _listens(server: str) -> bool:
    try:
        async with asyncio.timeout(PROBE_SECONDS):
            (await asyncio.open_connection(*_address(server)))[1].close()
    except (OSError, OverflowError):
        return False
    return True


@contextmanager
def _closed_as_error() -> Iterator[None]:
    """uvloop raises `RuntimeError` at a write to a connection that has only just been lost.

    aiokafka does not expect that, so it would end a task for good and not lead to a retry.
    """
    try:
        yield
    except RuntimeError as error:
        raise errors.KafkaConnectionError(str(error)) from error


class Link:
    """Times a client's requests by how long nothing has moved, and not by how long they take.

    aiokafka gives every request the same time. On a slow link, a large record would be sent or
    fetched again for ever.
    """

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._loop = asyncio.get_running_loop()
        self._deadlines: dict[asyncio.Timeout, float] = {}

    def serve(self, client: AIOKafkaClient) -> None:
        """Take over how the client connects. Call it before it starts."""
        bootstrap, connect = client.bootstrap, client._get_conn

        async def bootstrap_from_first() -> None:
            if "," in self._cluster.servers:
                client._bootstrap_servers = await first_to_answer(self._cluster)
            with _closed_as_error():
                await bootstrap()

        async def connect_and_time(node: object, **options: Any) -> Any:
            connection = None
            with suppress(errors.KafkaConnectionError), _closed_as_error():
                connection = await connect(node, **options)
            if connection and "send" not in vars(connection):
                connection.send = partial(self._send, connection)
            return connection

        client._get_conn, client.bootstrap = connect_and_time, bootstrap_from_first

    @asynccontextmanager
    async def timeout(self, seconds: float) -> AsyncIterator[None]:
        """Like `asyncio.timeout`, but the time starts again while a long transfer is under way."""
        async with asyncio.timeout(seconds) as deadline:
            self._deadlines[deadline] = seconds
            try:
                yield
            finally:
                self._deadlines.pop(deadline, None)

    def _restart_deadlines(self) -> None:
        for deadline, seconds in self._deadlines.items():
            if not deadline.expired():
                deadline.reschedule(self._loop.time() + seconds)

    def _send(self, connection: Any, request: Any, expect_response: bool = True) -> Any:
        # This writes the request. What it returns would only wait for the answer for a fixed time.
        with _closed_as_error():
            AIOKafkaConnection.send(connection, request).close()
        _, written, answer = connection._requests[-1]
        size = 0
        if isinstance(request, ProduceRequest):
            size = sum(len(batch) for _, batches in written.topics for _, batch in batches)
        return self._wait_for(answer, connection._reader, size, connection._request_timeout)

    async def _wait_for(
        self, answer: asyncio.Future[Any], reader: Any, sent_bytes: int, seconds: float
    ) -> Any:
        moved_at, received = self._loop.time(), 0
        # Buffers on the way hide how far an upload has got, so it is judged by its size.
        uploaded_by = moved_at + sent_bytes / SLOWEST_BYTES_PER_SECOND

        timer: asyncio.TimerHandle

        def check() -> None:
            nonlocal moved_at, received, timer
            now, before, received = self._loop.time(), received, len(reader._buffer)
            if received != before or now < uploaded_by:
                moved_at = now
                self._restart_deadlines()
            elif now - moved_at >= seconds and not answer.done():
                answer.set_exception(TimeoutError())
            timer = self._loop.call_later(CHECK_SECONDS, check)

        timer = self._loop.call_later(CHECK_SECONDS, check)
        try:
            return await answer
        finally:
            timer.cancel()
