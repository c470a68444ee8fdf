"""An MCP server on the official SDK, which speaks the 2026 protocol."""

from mcp.server.mcpserver import Context, MCPServer

server = MCPServer("modern")


@server.tool()
async def grow(name: str, context: Context) -> str:
    server.add_tool(lambda: "new", name=name)
    await context.notify_tools_changed()
    return context.protocol_version


server.run()
