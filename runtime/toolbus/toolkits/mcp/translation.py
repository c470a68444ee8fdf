"""Translates MCP's tool definitions and results into those of toolbus."""

import base64
import json
from collections.abc import Sequence
from typing import Any

import mcp_types as mcp

from toolbus.toolkits.mcp.config import Server
from toolbus.tools import Context
from toolbus.tools.guarding import Guard, apply_guards
from toolbus.tools.options import Options
from toolbus.wire.attachments import Attachment


def options_for(tool: mcp.Tool, server: Server) -> Options:
    """Return a tool's options. Its own annotations count only if its server is trusted."""
    hints = tool.annotations if server.trusted else None
    effect = server.effect_of(tool.name)
    if effect is None and hints and hints.read_only_hint:
        effect = "read"
    elif effect is None and hints and hints.destructive_hint is False:
        effect = "write"
    return Options(
        effect=effect or "irreversible",
        idempotent=bool(hints and hints.idempotent_hint),
        timeout=server.timeout,
    )


async def guarded(value: Any, guards: Sequence[Guard], context: Context) -> Any:
    """Return the value with the guards applied to each description and title, at any depth."""
    if isinstance(value, list):
        return [await guarded(item, guards, context) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key: await apply_guards(guards, item, context)
        if key in ("description", "title") and isinstance(item, str)
        else await guarded(item, guards, context)
        for key, item in value.items()
    }


def value_of(result: mcp.CallToolResult) -> str | list[str | Attachment]:
    parts = [_part(block) for block in result.content]
    texts = [part for part in parts if isinstance(part, str)]
    if not texts and result.structured_content is not None:
        texts = [json.dumps(result.structured_content, ensure_ascii=False)]
    attachments = [part for part in parts if isinstance(part, Attachment)]
    return [*texts, *attachments] if attachments else "\n".join(texts)


def error_text(result: mcp.CallToolResult) -> str:
    return "\n".join(block.text for block in result.content if isinstance(block, mcp.TextContent))


def _part(block: mcp.ContentBlock) -> str | Attachment:
    match block:
        case (
            mcp.TextContent(text=text)
            | mcp.EmbeddedResource(resource=mcp.TextResourceContents(text=text))
        ):
            return text
        case (
            mcp.ImageContent(data=data)
            | mcp.EmbeddedResource(resource=mcp.BlobResourceContents(blob=data))
        ):
            try:
                return Attachment.from_bytes(base64.b64decode(data))
            except ValueError as error:
                return f"[An attachment is left out: {str(error).partition('. ')[0]}.]"
        case mcp.ResourceLink():
            return f"[Link to {block.name}: {block.uri}]"
    return f"[Content of type {block.type} is left out, as a model cannot read it.]"
