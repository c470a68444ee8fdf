"""Reads and checks an `mcpServers` file."""

import json
import logging
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from pydantic import AliasChoices, BaseModel, Field, ValidationError, field_validator

from toolbus.errors import ConfigError
from toolbus.files import read_text
from toolbus.wire.base import MIB, describe_problems
from toolbus.wire.tools import Effect

log = logging.getLogger(__name__)

MAX_FILE_BYTES = MIB
_EXAMPLE = '{"mcpServers": {"time": {"command": "mcp-server-time"}}}'


class Server(BaseModel, extra="allow", coerce_numbers_to_str=True, allow_inf_nan=False):
    command: str | None = None
    args: list[str] = Field(default_factory=list)
    env: dict[str, str] = Field(default_factory=dict)
    cwd: str | None = None
    url: str | None = Field(None, validation_alias=AliasChoices("url", "httpUrl", "serverUrl"))
    headers: dict[str, str] = Field(default_factory=dict)
    type: str | None = None
    disabled: bool = False
    trusted: bool = Field(False, strict=True)
    effect: dict[str, Effect] = Field(default_factory=dict)
    """The tools' effects, by the server's own name for a tool or by a glob pattern."""
    timeout: float = Field(60, gt=0)
    concurrency: int = Field(16, ge=1)

    @field_validator("effect", mode="before")
    @classmethod
    def _by_tool(cls, given: Any) -> Any:
        rules = {"*": given} if isinstance(given, str) else given
        return {k: str(v).lower() for k, v in rules.items()} if isinstance(rules, dict) else rules

    def effect_of(self, tool: str) -> Effect | None:
        """Return the configured effect. An exact name wins, and then the longest pattern."""
        patterns = sorted((each for each in self.effect if fnmatchcase(tool, each)), key=len)
        return self.effect.get(tool) or (self.effect[patterns[-1]] if patterns else None)


def read_servers(path: Path) -> dict[str, Server]:
    try:
        document = json.loads(read_text(path, MAX_FILE_BYTES), object_pairs_hook=_without_repeats)
    except ConfigError:
        raise
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"Cannot read {path} as JSON: {error}. Write it as {_EXAMPLE}.") from None
    match document:
        case {"mcpServers": dict(entries)} | {"servers": dict(entries)} if entries:
            servers = {name: _server(path, name, entry) for name, entry in entries.items()}
        case _:
            raise ConfigError(f'{path} lists no "mcpServers". Write it as {_EXAMPLE}.')
    return {name: server for name, server in servers.items() if not server.disabled}


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"{key!r} is given twice")
        found[key] = value
    return found


def _server(path: Path, name: str, entry: object) -> Server:
    place = f"{path}: server {name!r}"
    try:
        server = Server.model_validate(entry)
    except ValidationError as error:
        raise ConfigError(f"{place} is invalid ({describe_problems(error)}). Correct it.") from None
    if server.disabled:
        return server
    for key in server.model_extra or ():
        if key.lower() in Server.model_fields:
            raise ConfigError(f"{place} has {key!r}. Write it as {key.lower()!r}.")
        # Other clients have settings of their own in the same file.
        log.warning("%s has %r, which toolbus ignores", place, key)
    if bool(server.command) == bool(server.url):
        raise ConfigError(f'{place} needs either a "command" or a "url".')
    if (server.type or "").lower() == "sse":
        raise ConfigError(f"{place} uses the old SSE transport. Give its streamable HTTP address.")
    return server
