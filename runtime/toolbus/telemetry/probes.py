"""`/healthz`, `/readyz` and `/metrics`."""

import asyncio
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from toolbus.errors import ConfigError
from toolbus.telemetry import metrics

ANSWER_SECONDS = 3.0
PATHS = ("/healthz", "/readyz", "/metrics")

ProbeCheck = Callable[[], str | None]
"""Returns why the role is unready (as `problem`) or must be restarted (as `failure`), or None."""


class ProbeAnswer(NamedTuple):
    status: HTTPStatus
    text: str
    media_type: str = "text/plain; charset=utf-8"


async def answer_probe(
    path: str, problem: ProbeCheck, failure: ProbeCheck = lambda: None
) -> ProbeAnswer:
    if path not in PATHS:
        return ProbeAnswer(HTTPStatus.NOT_FOUND, f"Try {', '.join(PATHS)}.\n")
    if path == "/metrics":
        return ProbeAnswer(HTTPStatus.OK, await metrics.scrape(), metrics.MEDIA_TYPE)
    if why_not := failure() or (path == "/readyz" and problem()):
        return ProbeAnswer(HTTPStatus.SERVICE_UNAVAILABLE, f"{why_not}\n")
    return ProbeAnswer(HTTPStatus.OK, "ok\n")


def cannot_listen(host: str, port: int, error: OSError) -> ConfigError:
    cause = str(error.strerror).partition(" (while")[0]
    return ConfigError(
        f"Cannot listen on {host}:{port} ({cause}). Choose another --port or --host."
    )


@contextmanager
def serve_probes(
    host: str, port: int, problem: ProbeCheck, failure: ProbeCheck = lambda: None
) -> Iterator[int]:
    """Serve the probes and yield the port. A thread serves them, so a blocked loop gives a 503."""
    loop = asyncio.get_running_loop()

    class Handler(BaseHTTPRequestHandler):
        timeout = 5

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            asked = asyncio.run_coroutine_threadsafe(answer_probe(path, problem, failure), loop)
            try:
                answer = asked.result(ANSWER_SECONDS + (path == "/metrics") * metrics.GAUGE_SECONDS)
            except TimeoutError:
                answer = ProbeAnswer(HTTPStatus.SERVICE_UNAVAILABLE, "the event loop is blocked\n")
            body = answer.text.encode()
            self.send_response(answer.status)
            self.send_header("Content-Type", answer.media_type)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: object) -> None:
            return

    try:
        server = ThreadingHTTPServer((host, port), Handler)
    except OSError as error:
        raise cannot_listen(host, port, error) from None
    threading.Thread(target=server.serve_forever, args=[0.5], daemon=True).start()
    try:
        yield server.server_port
    finally:
        server.shutdown()
        server.server_close()
