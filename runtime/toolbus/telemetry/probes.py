"""`/healthz` and `/readyz`, served from a thread so that a blocked event loop shows as a 503."""

import asyncio
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from toolbus.errors import ConfigError

ANSWER_SECONDS = 3.0


@contextmanager
def serve_probes(host: str, port: int, problem: Callable[[], str | None]) -> Iterator[int]:
    """`problem` runs on the event loop, and says why the role is not ready. Yields the port."""
    loop = asyncio.get_running_loop()

    async def ask() -> str | None:
        return problem()

    def answer(path: str) -> tuple[HTTPStatus, str]:
        if path not in ("/healthz", "/readyz"):
            return HTTPStatus.NOT_FOUND, "Try /healthz or /readyz."
        try:
            why_not = asyncio.run_coroutine_threadsafe(ask(), loop).result(ANSWER_SECONDS)
        except TimeoutError:
            return HTTPStatus.SERVICE_UNAVAILABLE, "the event loop is blocked"
        if why_not and path == "/readyz":
            return HTTPStatus.SERVICE_UNAVAILABLE, why_not
        return HTTPStatus.OK, "ok"

    class Handler(BaseHTTPRequestHandler):
        timeout = 5

        def do_GET(self) -> None:
            status, text = answer(self.path.partition("?")[0])
            body = f"{text}\n".encode()
            self.send_response(status)
            self.send_header("Content-Type", "text/plain; charset=utf-8")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: object) -> None:
            return

    try:
        server = ThreadingHTTPServer((host, port), Handler)
    except OSError as error:
        raise ConfigError(
            f"Cannot listen on {host}:{port} ({error.strerror}). Choose another --port or --host."
        ) from None
    threading.Thread(target=server.serve_forever, args=[0.2], daemon=True).start()
    try:
        yield server.server_port
    finally:
        server.shutdown()
        server.server_close()
