"""Names the tools of MCP servers and OpenAPI documents."""

import re


def prefixed(kit: str, name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.:/-]", "_", f"{kit}_{name}")
