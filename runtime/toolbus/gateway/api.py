"""The ASGI application."""

from collections.abc import Awaitable, Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from toolbus.errors import ToolbusError
from toolbus.gateway.errors import ErrorBody, HttpError, as_http_error
from toolbus.gateway.routes import approvals, catalog, runs
from toolbus.gateway.routes.common import Backend
from toolbus.telemetry.probes import PATHS, ProbeAnswer

_CONSOLE = Path(__file__).with_name("console")
_ERRORS: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": ErrorBody, "description": "The request was refused."},
    "503": {"model": ErrorBody, "description": "The bus is unavailable. Try again."},
}


def build_api(backend: Backend, probe: Callable[[str], Awaitable[ProbeAnswer]]) -> FastAPI:
    # The interactive docs would load their scripts from outside.
    api = FastAPI(
        title="toolbus",
        version=version("toolbus"),
        docs_url=None,
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
    )
    api.state.backend = backend
    for routes in (runs, approvals, catalog):
        api.include_router(routes.router, responses=_ERRORS)
    for kind in (HttpError, ToolbusError, RequestValidationError, HTTPException, Exception):
        api.add_exception_handler(kind, _answer_error)

    async def answer_probe(request: Request) -> Response:
        status, text, media_type = await probe(request.url.path)
        return Response(text, status, media_type=media_type)

    async def console() -> Response:
        return FileResponse(_CONSOLE / "index.html")

    for path in PATHS:
        api.add_api_route(path, answer_probe, include_in_schema=False)
    api.add_api_route("/", console, include_in_schema=False)
    api.mount("/console", StaticFiles(directory=_CONSOLE))
    return api


async def _answer_error(request: Request, error: Exception) -> Response:
    return as_http_error(error).response()
