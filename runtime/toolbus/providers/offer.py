"""The tools of a request: the agent's, and the vendor's own."""

from collections.abc import Iterator

from toolbus.providers.base import Prompt
from toolbus.wire.base import JsonObject
from toolbus.wire.ids import portable_name
from toolbus.wire.tools import ToolDefinition


def own_tools(prompt: Prompt) -> list[ToolDefinition]:
    """Those whose definition no vendor's tool replaces."""
    replaced = {tool.get("name") for tool in vendor_tools(prompt)}
    return [tool for tool in prompt.prefix.tools if portable_name(tool.name) not in replaced]


def vendor_tools(prompt: Prompt) -> Iterator[JsonObject]:
    """Copies. One that is bound to a tool of ours goes by that tool's portable name."""
    ours = {tool.name for tool in prompt.prefix.tools}
    for tool in prompt.model.tools:
        name = tool.get("name")
        yield tool | {"name": portable_name(name)} if name in ours else dict(tool)
