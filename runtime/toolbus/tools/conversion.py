"""Has pydantic convert large or deeply nested arguments, in bounded time and memory.

Pydantic converts all the fields of each member of a union, even after a `Literal` has ruled that
member out, so the work multiplies at each level of a tree. Here a copy of the model's core schema
gets a precheck before those fields, which skips a member that is sure to fail and counts the rest.
"""

from collections.abc import Callable, Iterator
from contextvars import ContextVar
from enum import Enum
from functools import partial
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails, SchemaValidator, core_schema

from toolbus.tools.effort import MAX_WORK_FOR_ERRORS, Deadline, TooCostly
from toolbus.tools.errors import ArgumentProblem
from toolbus.wire.text import too_deep

MAX_REPEATED_CONVERSIONS = 20_000
MAX_CONVERSIONS = 100_000

_LEVELS_FOR_INIT = 4
_ADMITTED, _RULED_OUT = "toolbus_admitted", "toolbus_ruled_out"
_WITH_FIELDS = {"model-fields", "typed-dict", "dataclass-args"}
_STRUCTURAL = {"missing", "extra_forbidden", "literal_error", "enum", "union_tag_invalid"}
_COLLECTIONS = {"list", "tuple", "set", "frozenset", "dict"}
_SCHEMA_KEYS = {
    *("schema", "items_schema", "keys_schema", "values_schema", "extras_schema", "steps"),
    *("choices", "fields", "definitions", "arguments_schema"),
    *("lax_schema", "strict_schema", "json_schema", "python_schema"),
}

_Schema = dict[str, Any]


class _Budget:
    def __init__(self, text: str, load: int) -> None:
        self.load = load
        containers = text.count("{") + text.count("[")
        self.left = min(MAX_REPEATED_CONVERSIONS + 2 * containers, MAX_CONVERSIONS)
        self._deadline = Deadline()

    def check(self) -> None:
        self._deadline.check()
        if self.left < 0:
            raise TooCostly(
                "there are too many ways to read these nested values. Send fewer, nest them "
                "less deeply, or give each the field that says which kind it is"
            )


_budget: ContextVar[_Budget | None] = ContextVar("toolbus_conversion_budget", default=None)


class BoundedConversion:
    def __init__(self, model: type[BaseModel]) -> None:
        schema: Any = model.__pydantic_core_schema__
        self._definitions = {each["ref"]: each for each in schema.get("definitions", ())}
        self._multiplies = any(
            each.get("type") == "union" and _has_reference(each) for each in _walk(schema)
        )
        # Pydantic would otherwise put each class's own validator in the place of the copy.
        self._validator = SchemaValidator(self._copy(schema, {}), _use_prebuilt=False)

    def convert(self, text: str, load: int) -> BaseModel:
        """Work like `model_validate_json`, but may raise `TooCostly`. `load` is the schema's."""
        token = _budget.set(budget := _Budget(text, load))
        try:
            converted: BaseModel = self._validator.validate_json(text)
        finally:
            _budget.reset(token)
        if self._multiplies:
            budget.check()  # A user's validator may have caught the refusal.
        return converted

    def _copy(self, schema: _Schema, config: _Schema) -> Any:
        config = schema.get("config", config)
        copy = dict(schema)
        for key in _SCHEMA_KEYS & schema.keys():
            copy[key] = _mapped(schema[key], lambda each: self._copy(each, config))
        kind = schema.get("type")
        if kind in _COLLECTIONS:
            copy["fail_fast"] = True  # Or else each wrong item leaves an error in memory.
        # A type alias can be recursive with no class in it.
        is_alias = "ref" in schema and not any(e.get("type") in _WITH_FIELDS for e in _walk(schema))
        if self._multiplies and (kind in _WITH_FIELDS or is_alias) and _has_reference(schema):
            return _with_precheck(partial(_admit, list(self._field_tests(schema, config))), copy)
        if self._multiplies and schema.get("custom_init") and _has_reference(schema):
            return _with_precheck(_admit_to_init, copy)
        return copy

    def _field_tests(self, schema: _Schema, config: _Schema) -> Iterator["_FieldTest"]:
        fields = schema.get("fields", {})
        if isinstance(fields, list):
            fields = {field["name"]: field for field in fields if field.get("init", True)}
        for name, field in fields.items():
            alias, inner = field.get("validation_alias", name), field["schema"]
            is_plain = isinstance(alias, str) and config.get("validate_by_alias", True)
            if is_plain and inner.get("on_error", "raise") == "raise":
                required = inner["type"] != "default" and field.get(
                    "required", schema.get("total", True)
                )
                yield _FieldTest(name, alias, required, self._tags(inner))

    def _tags(self, schema: _Schema) -> list[Any] | None:
        """Return the values that a literal or an enum field accepts, and None for other fields."""
        while schema["type"] in ("default", "function-after") and "on_error" not in schema:
            schema = schema["schema"]
        schema = self._definitions.get(schema.get("schema_ref"), schema)
        if schema["type"] == "literal":
            return [getattr(each, "value", each) for each in schema["expected"]]
        if schema["type"] == "enum" and _is_closed(schema["cls"]):
            return [each.value for each in schema["members"]]
        return None


class _FieldTest:
    """A test of one field that can show, without converting anything, that a class does not fit."""

    def __init__(self, name: str, alias: str, required: bool, tags: list[Any] | None) -> None:
        self._name, self._alias, self._required, self._tags = name, alias, required, tags or []
        self._types = set(map(type, self._tags))

    def rules_out(self, value: dict[Any, Any]) -> bool:
        if self._alias not in value:
            return self._required and self._name not in value
        given = value[self._alias]
        # A value of another type might still be coerced to a tag.
        return self._types == {type(given)} and given not in self._tags


def _admit(tests: list[_FieldTest], value: Any) -> str:
    ruled_out = type(value) is dict and any(test.rules_out(value) for test in tests)
    if budget := _budget.get():
        budget.left -= not ruled_out
        budget.check()
    return _RULED_OUT if ruled_out else _ADMITTED


def _admit_to_init(value: Any) -> str:
    """Limit the depth for a class with its own `__init__`, whose validator has no prechecks."""
    budget = _budget.get()
    if budget and budget.load > MAX_WORK_FOR_ERRORS and too_deep(value, _LEVELS_FOR_INIT):
        raise TooCostly(
            "they nest too deeply for a union of classes that define __init__. "
            "Nest them less deeply"
        )
    return _admit([], value)


def _with_precheck(precheck: Callable[[Any], str], schema: Any) -> Any:
    """Wrap the schema in a tagged union whose discriminator runs the precheck first.

    Any other hook would turn JSON input into Python input, which pydantic converts by other rules.
    """
    reference = schema.pop("ref", None)
    return core_schema.tagged_union_schema(
        {_ADMITTED: schema},
        # Pydantic reads the function's `__name__`, which a partial lacks.
        lambda value: precheck(value),
        custom_error_type=_RULED_OUT,
        custom_error_message="A required field is missing, or a field has none of its values",
        ref=reference,
    )


def deepest_problems(error: ValidationError) -> Iterator[ArgumentProblem]:
    """Yield the problems, with the likeliest mistakes first.

    The arguments have passed the JSON Schema. So an error in their structure, like most errors near
    the root, comes from a member of a union that the value was never meant to match.
    """

    def rank(each: ErrorDetails) -> tuple[bool, bool, int]:
        kind = each["type"]
        return kind == _RULED_OUT, kind in _STRUCTURAL or kind.endswith("_type"), -len(each["loc"])

    errors = error.errors(include_url=False, include_context=False, include_input=False)
    errors.sort(key=rank)
    for each in errors:
        if each["type"] != _RULED_OUT or each is errors[0]:
            yield [step for step in each["loc"] if step != _ADMITTED], each["msg"]


def _is_closed(enum: type) -> bool:
    """Whether the enum lacks a `_missing_` method, with which it could accept any value."""
    return all(base is Enum or "_missing_" not in vars(base) for base in enum.__mro__)


def _mapped(held: Any, change: Callable[[_Schema], Any]) -> Any:
    """Apply `change` to each core schema in `held`: alone, in a list or a dict, or with a label."""
    if isinstance(held, list | tuple):
        return type(held)(_mapped(each, change) for each in held)
    if not isinstance(held, dict):
        return held
    if isinstance(held.get("type", held.get("name")), str):
        return change(held)
    return {name: _mapped(each, change) for name, each in held.items()}


def _walk(schema: _Schema) -> list[_Schema]:
    found = [schema]
    for each in found:
        for key in _SCHEMA_KEYS & each.keys():
            _mapped(each[key], found.append)
    return found


def _has_reference(schema: _Schema) -> bool:
    """Whether the schema refers to a definition. Each recursive or reused type gets one."""
    return any(each.get("type") == "definition-ref" for each in _walk(schema))
