"""`@tool`, which makes a tool from a function's types and its Google, NumPy or Sphinx docstring."""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, update_wrapper
from typing import Generic, ParamSpec, Protocol, TypeVar, Unpack, overload

import griffe

from toolbus.errors import ConfigError
from toolbus.tools.base import Tool, defining
from toolbus.tools.calling import innermost
from toolbus.tools.context import Context
from toolbus.tools.options import Options
from toolbus.tools.signature import Signature
from toolbus.wire.base import JsonObject

P = ParamSpec("P")
R = TypeVar("R")

# Griffe overlooks a Google section that has no blank line above it.
_UNSPACED_SECTION = re.compile(r"(?<=\S\n)(?=(Args|Arguments|Parameters|Returns|Raises):\n)")


class FunctionOptions(Options, total=False):
    name: str
    """The tool's name. The default is the function's name."""
    description: str
    """What the model is told about the tool. The default comes from the function's docstring."""


class FunctionTool(Tool, Generic[P, R]):
    """A tool that can still be called as the function it was made from."""

    def __init__(self, function: Callable[P, R], /, **options: Unpack[FunctionOptions]) -> None:
        if not callable(function):
            raise ConfigError(
                f"@tool takes a function, not {function!r}. Give options by name: @tool(name=...)."
            )
        source = innermost(function)
        name = options.pop("name", getattr(function, "__name__", getattr(source, "__name__", "")))
        documented = function if inspect.isroutine(function) else source
        documentation = read_docstring(inspect.getdoc(documented) or "")
        description = options.pop("description", documentation.description)
        with defining(name):
            self._signature = Signature(function)
            schema = self._signature.schema(documentation.parameters)
            self._define(name, description, schema, function, options)
        self._function = function
        update_wrapper(self, function, updated=())

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._function(*args, **kwargs)

    def _bind(self, arguments: JsonObject) -> Callable[[Context], object]:
        return self._signature.bind(arguments)

    def _defaults(self) -> JsonObject:
        return self._signature.defaults()


class Decorator(Protocol):
    def __call__(self, function: Callable[P, R], /) -> FunctionTool[P, R]: ...


@overload
def tool(function: Callable[P, R], /, **options: Unpack[FunctionOptions]) -> FunctionTool[P, R]: ...
@overload
def tool(**options: Unpack[FunctionOptions]) -> Decorator: ...
def tool(function: Callable[P, R] | None = None, /, **options: Unpack[FunctionOptions]) -> object:
    """Make a sync or async function a tool, as `@tool` or `@tool(effect="read", ...)`.

    Its types and docstring become what the model is told, and it stays callable.
    """
    if function is None:
        return partial(FunctionTool, **options)
    return FunctionTool(function, **options)


@dataclass(frozen=True, slots=True)
class Documentation:
    description: str
    parameters: dict[str, str]


def read_docstring(text: str) -> Documentation:
    """Parse in the style that finds the most parameters. If none finds any, keep the text whole."""
    # The newline keeps the indent of a docstring that opens with its parameters.
    docstring = griffe.Docstring("\n" + _UNSPACED_SECTION.sub("\n", text))
    parsers = (griffe.parse_google, griffe.parse_numpy, griffe.parse_sphinx)
    readings = [_read(parse(docstring, warnings=False)) for parse in parsers]
    return max(Documentation(text, {}), *readings, key=lambda reading: len(reading.parameters))


def _read(sections: list[griffe.DocstringSection]) -> Documentation:
    parameters = {
        parameter.name: parameter.description.strip()
        for section in sections
        if isinstance(
            section, griffe.DocstringSectionParameters | griffe.DocstringSectionOtherParameters
        )
        for parameter in section.value
    }
    return Documentation("\n\n".join(filter(None, map(_prose, sections))).strip(), parameters)


def _prose(section: griffe.DocstringSection) -> str:
    """Return a section's text for the model, or "" for one meant for programmers, like `Raises`."""
    match section:
        case griffe.DocstringSectionText():
            return section.value
        case griffe.DocstringSectionAdmonition():
            return f"{section.title}: {section.value.description}"
        case griffe.DocstringSectionExamples():
            return "\n".join(["Examples:", *(text for _, text in section.value)])
        case griffe.DocstringSectionReturns():
            returns = " ".join(item.description for item in section.value).strip()
            return returns and f"Returns: {returns}"
    return ""
