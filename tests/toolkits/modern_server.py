"""An MCP server on the official SDK, which speaks the 2026 protocol."""

from mcp import MCPError
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp_types import INVALID_PARAMS, InputRequiredResult

server = MCPServer("modern")


@server.tool()
async def grow(name: str, context: Context) -> str:
    server.add_tool(lambda: "new", name=name)
    await context.notify_tools_changed()
    return context.protocol_version


@server.tool()
async def fail(how: str, context: Context) -> str | InputRequiredResult:
    if how == "refuse":
        raise ToolError("Not today.")
    if how == "crash":
        raise KeyError(how)
    if context.request_state:
        raise MCPError(INVALID_PARAMS, "Too late.")
    return InputRequiredResult(request_state="half done")


server.run()
