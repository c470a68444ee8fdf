"""One MCP server as a toolkit."""

import asyncio
import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial

from mcp import Client, MCPError
from mcp_types import CallToolResult
from mcp_types import Tool as Listed

from toolbus.errors import Blocked
from toolbus.toolkits.http.endpoint import RETRY_LATER_STATUSES
from toolbus.toolkits.mcp.config import Server
from toolbus.toolkits.mcp.connection import LOST, Connection
from toolbus.toolkits.mcp.exchange import Exchange, is_crash, recording
from toolbus.toolkits.mcp.translation import error_text, guarded, options_for, value_of
from toolbus.toolkits.naming import prefixed
from toolbus.tools import Context, Tool, ToolError, Toolkit
from toolbus.tools.errors import describe
from toolbus.tools.guarding import Guard
from toolbus.tools.options import Options
from toolbus.tools.schema import Schema
from toolbus.tools.toolkit import Announce
from toolbus.wire.base import JsonObject

log = logging.getLogger("toolbus.toolkits.mcp")

RECONNECT_SECONDS = 20.0


class Bridge(Toolkit):
    def __init__(self, name: str, server: Server, guards: Sequence[Guard]) -> None:
        self.name, self.concurrency = prefixed(name, "")[:-1], server.concurrency
        self._server, self._guards = server, guards

    @asynccontextmanager
    async def serve(self, announce: Announce) -> AsyncIterator[None]:
        async def on_tools(listed: list[Listed]) -> None:
            tools = [await self._tool(connection, each) for each in listed]
            await announce([tool for tool in tools if tool])

        connection = Connection(self.name, self._server, on_tools)
        try:
            await connection.started
            yield
        finally:
            await connection.close()

    async def _tool(self, connection: Connection, listed: Listed) -> Tool | None:
        name, options = prefixed(self.name, listed.name), options_for(listed, self._server)
        if not self._server.trusted:
            options["result_guards"] = self._guards
        try:
            told = {"description": listed.description or "", "input_schema": listed.input_schema}
            told = await guarded(told, self._guards, Context(tool=name))
            output = Schema(listed.output_schema or {})
            handler = partial(self._call, connection, listed, output, options)
            return Tool(name=name, handler=handler, **told, **options)
        except (ValueError, RecursionError, Blocked) as error:
            log.error("Leaving out tool %.100r of MCP server %s: %s", listed.name, self.name, error)
            return None

    async def _call(
        self,
        connection: Connection,
        listed: Listed,
        output: Schema,
        options: Options,
        arguments: JsonObject,
        context: Context,
    ) -> object:
        async def on_progress(progress: float, total: float | None, message: str | None) -> None:
            context.progress(message or f"{progress:g}" + (f" of {total:g}" if total else ""))

        is_read = options["effect"] == "read"
        client = await self._live_client(connection, verify=not is_read)
        exchange = Exchange(repeatable=is_read or options["idempotent"])
        try:
            with recording(exchange):
                # The executor's timeout comes first, and cancels the request.
                result = await client.call_tool(
                    listed.name, arguments, self._server.timeout + 1, on_progress
                )
        except MCPError as error:
            if isinstance(error, LOST):
                connection.drop(client)
            raise self._failure(error, exchange) from None
        if result.is_error:
            text = error_text(result)
            raise RuntimeError(text) if is_crash(text) else ToolError(text)
        if listed.output_schema and (problem := _schema_problem(result, output)):
            problem = f"The tool ran, but its result does not fit its outputSchema ({problem})."
            if is_read:
                raise ToolError(f"{problem} Try another tool, or tell the user.")
            return f"{problem} The action did take effect, so do not repeat it."
        return value_of(result)

    def _failure(self, error: MCPError, exchange: Exchange) -> Exception:
        """Return a `ToolError` only if nothing can have been changed."""
        # Any other exception leads to a retry, or to an `unknown` result.
        lost, status = isinstance(error, LOST), exchange.status or 0
        code = f"HTTP {status}" if status >= 300 else f"MCP error {error.code}"
        cause = f"{error.message} ({code})"
        temporary = lost or status in RETRY_LATER_STATUSES
        if exchange.was_refused(error) and not (temporary and exchange.repeatable):
            advice = "Try again later." if temporary else "Try other arguments or another tool."
            return ToolError(f"The server refused the call: {cause}. {advice}")
        if lost:
            return ConnectionError(f"MCP server {self.name} stopped before it answered: {cause}")
        return RuntimeError(f"MCP server {self.name} gave no result: {cause}")

    async def _live_client(self, connection: Connection, *, verify: bool) -> Client:
        """Wait for a connected client, and with `verify`, for one that answers a ping."""
        # A write sent to a server that died while idle would needlessly end as `unknown`.
        with suppress(TimeoutError):
            async with asyncio.timeout(min(RECONNECT_SECONDS, self._server.timeout * 0.8)):
                while True:
                    client = await connection.client()
                    if not verify or await _answers_ping(client):
                        return client
                    connection.drop(client)
        raise ToolError(
            f"Not run: MCP server {self.name} is down. Go on without it, or tell the user."
        )


async def _answers_ping(client: Client) -> bool:
    try:
        await client.session.send_ping()
    except MCPError as error:
        # The 2026 protocol has no ping, but a refusal is an answer too.
        return not isinstance(error, LOST)
    return True


def _schema_problem(result: CallToolResult, output: Schema) -> str | None:
    if result.structured_content is None:
        return "it has no structuredContent"
    return next((describe(each)[:300] for each in output.problems(result.structured_content)), None)
