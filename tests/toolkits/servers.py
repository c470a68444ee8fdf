"""The servers that the toolkits are tried on."""

import json
import sys
from pathlib import Path

from tests.support.programs import npm_install, program

HERE = Path(__file__).parent
TIME = {"command": sys.executable, "args": ["-m", "mcp_server_time", "--local-timezone=UTC"]}
ODD = {"command": sys.executable, "args": [str(HERE / "odd_server.py")]}
MODERN = {"command": sys.executable, "args": [str(HERE / "modern_server.py")]}
NOON_IN_TOKYO = {"source_timezone": "UTC", "time": "03:00", "target_timezone": "Asia/Tokyo"}


def everything(transport):
    script = npm_install(HERE) / "@modelcontextprotocol/server-everything/dist/index.js"
    return [program("node"), "--require", str(HERE / "loopback.cjs"), str(script), transport]


def mcp_file(folder, **servers):
    path = folder / "mcp.json"
    path.write_text(json.dumps({"mcpServers": servers}))
    return path
