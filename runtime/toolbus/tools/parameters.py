"""A function's parameters, with their annotations resolved."""

import inspect
from functools import partial
from inspect import Parameter
from types import SimpleNamespace, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

from toolbus.errors import ConfigError
from toolbus.tools.callables import AnyCallable, innermost, is_generator
from toolbus.tools.context import Context


def read_parameters(function: AnyCallable) -> tuple[list[Parameter], list[str]]:
    """The parameters that a tool can have, and the problems with all the others."""
    try:
        declared = inspect.signature(function).parameters
    except (TypeError, ValueError, NameError) as error:
        raise ConfigError(f"its signature cannot be read ({error}). Wrap it in a def.") from None
    # What a partial has fixed is not for the model to see or to change.
    fixed = function.keywords if isinstance(function, partial) else {}
    source = innermost(function)
    scopes = getattr(source, "__globals__", {}), _enclosing_scope(source)
    parameters, problems = [], []
    if is_generator(function):
        problems.append("It is a generator. Return one value, such as a list.")
    for parameter in declared.values():
        try:
            if parameter.name not in fixed:
                parameters.append(parameter.replace(annotation=_type_of(parameter, *scopes)))
        except ConfigError as error:
            problems.append(str(error))
    return parameters, problems


def is_context(annotation: object) -> bool:
    origin, members = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return is_context(members[0])
    if origin in (Union, UnionType):
        return any(map(is_context, members))
    return annotation is Context


def _type_of(parameter: Parameter, module: dict[str, Any], scope: dict[str, Any]) -> Any:
    name = parameter.name
    if parameter.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD):
        stars = "*" if parameter.kind is Parameter.VAR_POSITIONAL else "**"
        raise ConfigError(f"{stars}{name} has no schema. Name each one, or take a list or a dict.")
    if parameter.annotation is Parameter.empty:
        if name in ("self", "cls"):
            raise ConfigError(f"{name} is unbound. Pass a bound method: tool(instance.method).")
        return Any
    # One at a time, so that each failure is found and the return type does not matter.
    holder = SimpleNamespace(__annotations__={name: parameter.annotation})
    try:
        return get_type_hints(holder, module, scope, include_extras=True)[name]
    except Exception as error:
        raise ConfigError(
            f"{name} has an annotation that cannot be resolved ({error}). "
            "Define or import the type above the function, and not under TYPE_CHECKING."
        ) from None


def _enclosing_scope(function: AnyCallable) -> dict[str, Any]:
    """The locals around a nested function, which its string annotations may name."""
    code = getattr(function, "__code__", None)
    frame = inspect.currentframe() if code else None
    while frame and not any(constant is code for constant in frame.f_code.co_consts):
        frame = frame.f_back
    return dict(frame.f_locals) if frame else {}
