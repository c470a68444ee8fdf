"""`Agent`: a model, its instructions, and the tools it may call."""

import re
from collections.abc import Iterable
from typing import Any

from pydantic import BaseModel, PydanticUserError, TypeAdapter, ValidationError

from toolbus.agent.model import Model
from toolbus.core.draft import size_of
from toolbus.core.screen import allows, is_pattern
from toolbus.errors import ConfigError
from toolbus.providers import Provider
from toolbus.tools import Tool
from toolbus.tools.schema import InputSchema
from toolbus.wire.agents import AgentSpec, Limits, RunLimits
from toolbus.wire.base import MIB, JsonObject, describe_problems
from toolbus.wire.models import ModelSpec, ToolChoice

MAX_AGENT_BYTES = MIB


class Agent:
    """Plain data, so that stock services can run it.

    Args:
        name: What callers submit to.
        model: `provider:name`, such as "anthropic:claude-sonnet-5-5", a `Model`, or a
            `ScriptedModel`.
        instructions: The system prompt.
        tools: Tool names, glob patterns, or tool objects, which stand for their names.
        limits: Where a run is stopped.
        fallbacks: Models to try, in order, when the one before fails.
        stream: Whether the provider streams its reply.
        max_output_tokens: For one reply.
        tool_choice: "auto", "none", "required", one tool that must be called, or a list of the
            only tools that may be. A call is forced only at a run's first turn.
        parallel_calls: Whether one reply may hold several calls.
        strict: Whether the provider is asked to hold arguments to their schemas.
        output: A pydantic model or a JSON Schema. The run's output is then an object that fits.
    """

    def __init__(
        self,
        name: str,
        *,
        model: str | Model | Provider,
        instructions: str = "",
        tools: Iterable[str | Tool] = (),
        limits: Limits | None = None,
        fallbacks: Iterable[str | Model | Provider] = (),
        stream: bool = True,
        max_output_tokens: int | None = None,
        tool_choice: str | Tool | Iterable[str | Tool] = "auto",
        parallel_calls: bool = True,
        strict: bool = False,
        output: type[BaseModel] | JsonObject | None = None,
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
                model=self._model(model),
                fallbacks=tuple(map(self._model, self._list("fallbacks", fallbacks))),
                instructions=instructions,
                tools=tuple(map(self._tool_name, listed)),
                limits=RunLimits(**dict(limits or ())),
                stream=stream,
                max_output_tokens=max_output_tokens,
                tool_choice=self._choice(tool_choice),
                parallel_calls=parallel_calls,
                strict=strict,
                output_schema=None if output is None else self._output_schema(output),
            )
        except ValidationError as error:
            raise ConfigError(f"Agent {name!r} is invalid: {describe_problems(error)}.") from None
        for chosen in self._spec.tool_choice.among or ():
            if not is_pattern(chosen) and not allows(self._spec, chosen):
                raise ConfigError(
                    f"Agent {name!r} has {chosen!r} in tool_choice, but not in tools. Give "
                    '"auto", "none", "required", one of its tools, or a list of them.'
                )
        if size_of(self._spec) > MAX_AGENT_BYTES:
            raise ConfigError(f"Agent {name!r} is larger than 1 MiB. Shorten its instructions.")

    def __repr__(self) -> str:
        return f"Agent({self.name!r}, model={self._spec.model.name!r})"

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

    def _model(self, model: str | Model | Provider) -> ModelSpec:
        if isinstance(model, Model):
            return model._spec
        if isinstance(model, str) or not hasattr(model, "complete"):
            return Model(str(model))._spec
        place = f"/{len(self._scripts)}" if self._scripts else ""
        self._scripts[name := f"scripted:{self.name}{place}"] = model
        return ModelSpec(name=name)

    def _choice(self, choice: str | Tool | Iterable[str | Tool]) -> ToolChoice:
        if choice in ("auto", "none", "required"):
            return ToolChoice.model_validate({"mode": choice})
        if isinstance(choice, str | Tool):
            return ToolChoice(mode="required", among=(self._tool_name(choice),))
        among = tuple(map(self._tool_name, self._list("tool_choice", choice)))
        return ToolChoice(among=among) if among else ToolChoice(mode="none")

    def _output_schema(self, output: type[BaseModel] | JsonObject) -> JsonObject:
        try:
            schema = output if isinstance(output, dict) else TypeAdapter(output).json_schema()
            return InputSchema(schema).published
        except (ConfigError, PydanticUserError) as error:
            cause = str(error).replace("input schema", "schema").replace("Arguments", "Its fields")
            raise ConfigError(f"Agent {self.name!r} has an unusable output: {cause}") from None


# What the roles need from an agent, kept off the class because users do not.


def spec_of(agent: Agent) -> AgentSpec:
    return agent._spec


def scripted_models(agents: Iterable[Agent]) -> dict[str, Provider]:
    return {name: model for agent in agents for name, model in agent._scripts.items()}


def tool_objects(agents: Iterable[Agent]) -> list[Tool]:
    return [tool for agent in agents for tool in agent._tools]
