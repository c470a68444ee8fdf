"""What a command's APP and --mcp stand for."""

from dataclasses import replace
from pathlib import Path

from toolbus.agent import spec_of
from toolbus.app import App, distinct_tools, load_app, service_name
from toolbus.errors import ConfigError, NotFound


def load(app: str | None, mcp: Path | None) -> App:
    loaded = load_app(app) if app is not None else App("", [], [], None)
    if mcp is None:
        return loaded
    from toolbus.toolkits.mcp import mcp_servers

    tools = distinct_tools([*loaded.tools, *mcp_servers(mcp)])
    return replace(loaded, name=loaded.name or service_name(mcp.stem), tools=tools)


def choose_agent(app: str, loaded: App, wanted: str | None) -> str:
    names = [agent.name for agent in loaded.agents]
    if not names:
        raise ConfigError(f"{app} defines no agents. Assign an Agent(...) to a top-level name.")
    if wanted is None:
        called = {name for agent in loaded.agents for name in spec_of(agent).agents}
        callers = [name for name in names if name not in called]
        if len(callers) != 1:
            raise ConfigError(f"{app} has several agents. Give --agent: {', '.join(names)}.")
        return callers[0]
    if wanted not in names:
        raise NotFound(f"{app} has no agent named {wanted!r}. Choose from: {', '.join(names)}.")
    return wanted
