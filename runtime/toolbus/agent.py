"""`Agent`: a model, its instructions, and the tools it may call."""

import re
from collections.abc import Iterable
from typing import Any

from pydantic import ValidationError

from toolbus.core.draft import size_of
from toolbus.errors import ConfigError
from toolbus.providers import KEY_VARIABLES, Provider
from toolbus.tools import Tool
from toolbus.wire.agents import AgentSpec, Limits, RunLimits
from toolbus.wire.base import MIB, describe_problems

MAX_AGENT_BYTES = MIB


class Agent:
    """Plain data, so that stock services can run it.

    Args:
        name: What callers submit to.
        model: `provider:name`, such as "anthropic:claude-sonnet-5-5", or a `ScriptedModel`.
        instructions: The system prompt.
        tools: Tool names, glob patterns, or tool objects, which stand for their names.
        limits: Where a run is stopped.
        fallbacks: Models to try, in order, when the one before fails.
        stream: Whether the provider streams its reply.
        max_output_tokens: For one reply.
    """

    def __init__(
        self,
        name: str,
        *,
        model: str | Provider,
        instructions: str = "",
        tools: Iterable[str | Tool] = (),
        limits: Limits | None = None,
        fallbacks: Iterable[str | Provider] = (),
        stream: bool = True,
        max_output_tokens: int | None = None,
    ) -> None:
        if not isinstance(name, str) or not re.fullmatch(r"\w[\w.-]{0,63}", name):
            raise ConfigError(
                f"{name!r} cannot name an agent. Use up to 64 letters, digits, '_', '-' and '.'."
            )
        if not isinstance(limits, Limits | None):
            raise ConfigError(f"Agent {name!r}: limits must be given as Limits(turns=..., ...).")
        self.name = name
        self._scripts: dict[str, Provider] = {}
        listed = self._list("tools", tools)
        self._tools = [each for each in listed if isinstance(each, Tool)]
        try:
            self._spec = AgentSpec(
                name=name,
                model=self._model_name(model),
                fallbacks=tuple(map(self._model_name, self._list("fallbacks", fallbacks))),
                instructions=instructions,
                tools=tuple(map(self._tool_name, listed)),
                limits=RunLimits(**dict(limits or ())),
                stream=stream,
                max_output_tokens=max_output_tokens,
            )
        except ValidationError as error:
            raise ConfigError(f"Agent {name!r} is invalid: {describe_problems(error)}.") from None
        if size_of(self._spec) > MAX_AGENT_BYTES:
            raise ConfigError(f"Agent {name!r} is larger than 1 MiB. Shorten its instructions.")

    def __repr__(self) -> str:
        return f"Agent({self.name!r}, model={self._spec.model!r})"

    def _list(self, option: str, items: Iterable[Any]) -> list[Any]:
        if isinstance(items, str) or not isinstance(items, Iterable):
            raise ConfigError(f"Agent {self.name!r}: {option} must be a list, as in [{items!r}].")
        return list(items)

    def _tool_name(self, tool: object) -> str:
        if isinstance(tool, Tool):
            return tool.name
        if isinstance(tool, str) and tool:
            return tool
        raise ConfigError(
            f"Agent {self.name!r} lists {tool!r} as a tool. "
            "Give a name, a pattern, or a function decorated with @tool."
        )

    def _model_name(self, model: str | Provider) -> str:
        if not isinstance(model, str) and hasattr(model, "complete"):
            place = f"/{len(self._scripts)}" if self._scripts else ""
            self._scripts[name := f"scripted:{self.name}{place}"] = model
            return name
        provider, _, name = str(model).strip().partition(":")
        if provider.lower() not in KEY_VARIABLES or not name.strip():
            raise ConfigError(
                f"Agent {self.name!r} has model {model!r}. Write it as provider:name, where the "
                f"provider is one of: {', '.join(KEY_VARIABLES)}."
            )
        return f"{provider.lower()}:{name.strip()}"


# What the roles need from an agent, kept off the class because users do not.


def spec_of(agent: Agent) -> AgentSpec:
    return agent._spec


def scripted_models(agents: Iterable[Agent]) -> dict[str, Provider]:
    return {name: model for agent in agents for name, model in agent._scripts.items()}


def tool_objects(agents: Iterable[Agent]) -> list[Tool]:
    return [tool for agent in agents for tool in agent._tools]
