"""Chosen operations of an OpenAPI document, as a toolkit."""

import re
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any

import httpx2

from toolbus.errors import ConfigError
from toolbus.providers.registry import is_http_url
from toolbus.toolkits.http.documents import read_document, resolve
from toolbus.toolkits.http.endpoint import Endpoint
from toolbus.toolkits.http.operations import Operation, find_operations, read_operation
from toolbus.toolkits.naming import prefixed
from toolbus.tools import Context, Tool, Toolkit
from toolbus.tools.base import Announce
from toolbus.wire.base import JsonObject
from toolbus.wire.text import suggest

_EFFECTS = {"GET": "read", "HEAD": "read", "DELETE": "irreversible"}
_MALFORMED = (AttributeError, LookupError, TypeError, RecursionError)


def openapi_tools(
    document: str | Path | Mapping[str, Any],
    *,
    name: str,
    operations: Iterable[str] | Mapping[str, Mapping[str, Any]],
    base_url: str | None = None,
    headers: Mapping[str, str] | None = None,
    query: Mapping[str, str] | None = None,
    concurrency: int = 16,
) -> Toolkit:
    """Serve operations as the tools `<name>_<operationId>`.

    Args:
        document: A JSON or YAML file, or its content.
        name: The toolkit's name, which begins each tool's name.
        operations: The operations to serve, each as an operationId or "GET /path". A mapping
            also gives each its tool options, which may include `name` and `description`.
        base_url: The URL to use in place of the document's first server.
        headers: Added to each request. `${NAME}` stands for a secret.
        query: Added to each URL, for an API that takes its key there. `${NAME}` works here too.
        concurrency: How many calls each replica runs at once.
    """
    content = read_document(document)
    if isinstance(operations, str) or not (operations := _with_options(operations)):
        raise ConfigError("Give the operations to serve as a list of their operationIds.")
    try:
        endpoint = Endpoint(base_url or _server(content), headers or {}, query or {})
        chosen = [_choose(content, name, endpoint, *each) for each in operations.items()]
    except _MALFORMED as error:
        raise ConfigError(
            f"The OpenAPI document of {name!r} is malformed ({error!r}). Run a validator on it."
        ) from error
    return _Operations(name, concurrency, endpoint, chosen)


def _with_options(operations: Iterable[str]) -> Mapping[str, Mapping[str, Any]]:
    return operations if isinstance(operations, Mapping) else {each: {} for each in operations}


def _server(document: JsonObject) -> str:
    server = (document.get("servers") or [{}])[0]
    defaults = {name: str(each["default"]) for name, each in server.get("variables", {}).items()}
    url = re.sub(r"\{(.*?)\}", lambda match: defaults[match[1]], server.get("url", ""))
    if not is_http_url(url) or "$" in url:
        raise ConfigError("The OpenAPI document names no server by a full URL. Give base_url=.")
    return url


def _choose(
    document: JsonObject, kit: str, endpoint: Endpoint, wanted: str, options: Mapping[str, Any]
) -> tuple[Operation, JsonObject]:
    """Return the wanted operation, and the keyword arguments for its `Tool`."""
    known = find_operations(document)
    if wanted not in known:
        raise ConfigError(f"There is no operation {wanted!r}. {suggest(wanted, list(known))}")
    method, path = known[wanted]
    given = {name.lower() for name in (*endpoint.headers, *endpoint.query)}
    try:
        operation = read_operation(document, method, path, given)
    except ConfigError as error:
        raise ConfigError(f"Operation {wanted!r} cannot be served: {error}") from None
    id = resolve(document, document["paths"][path])[method].get("operationId")
    settings = {
        "name": prefixed(kit, id or "_".join([method, *re.findall(r"\w+", path)])),
        "description": operation.description,
        "input_schema": operation.input_schema,
        "effect": _EFFECTS.get(operation.method, "write"),
        **options,
    }
    # Build a throwaway tool, so that a mistake is reported when the APP is loaded.
    Tool(handler=lambda *_: None, **settings)
    return operation, settings


class _Operations(Toolkit):
    def __init__(
        self,
        name: str,
        concurrency: int,
        endpoint: Endpoint,
        chosen: list[tuple[Operation, JsonObject]],
    ) -> None:
        self.name, self.concurrency = name, concurrency
        self._endpoint, self._chosen = endpoint, chosen

    @property
    def patterns(self) -> list[str]:
        return [settings["name"] for _, settings in self._chosen]

    @asynccontextmanager
    async def serve(self, announce: Announce) -> AsyncIterator[None]:
        async with self._endpoint.connect() as client:
            await announce(
                [
                    Tool(handler=partial(self._call, client, operation, settings), **settings)
                    for operation, settings in self._chosen
                ]
            )
            yield

    async def _call(
        self,
        client: httpx2.AsyncClient,
        operation: Operation,
        settings: JsonObject,
        arguments: JsonObject,
        context: Context,
    ) -> object:
        repeatable = settings["effect"] == "read" or settings.get("idempotent", False)
        request = operation.request(arguments)
        return await self._endpoint.send(client, request, context, repeatable=repeatable)
