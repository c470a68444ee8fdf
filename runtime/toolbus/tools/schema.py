"""A tool's JSON Schema: whether it is fit to publish, and what it says of a call."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice

import jsonschema_rs
from jsonschema_rs import ValidationError
from jsonschema_rs import ValidationErrorKind as Kind

from toolbus.errors import ConfigError
from toolbus.tools.effort import (
    MAX_WORK_FOR_ERRORS,
    MAX_WORK_FOR_VERDICT,
    Deadline,
    Extent,
    TooCostly,
    measure,
)
from toolbus.tools.errors import ArgumentProblem, InvalidArguments, describe
from toolbus.tools.stepwise import Misfit, find_misfits
from toolbus.tools.subschemas import SchemaGraph, Subschema, validator
from toolbus.wire.base import KIB, JsonObject
from toolbus.wire.text import MAX_JSON_DEPTH, shorten, too_deep

MAX_SCHEMA_BYTES = 256 * KIB

_MAX_PROBLEMS = 20
_MAX_FORMS = 6
_MULTIPLYING = re.compile(r'"\$\w*[rR]ef"|"unevaluated|"\$?id": "')
_OBJECT_EXAMPLE = 'Arguments have names, so use {"type": "object", "properties": {...}}.'


class Schema:
    """Checks any JSON value in bounded time and memory. Raises `ConfigError` if it is unusable."""

    def __init__(self, schema: JsonObject) -> None:
        self.published = _storable_copy(schema)
        # Without these keywords nothing can multiply, so the graph can wait for the first value.
        if _MULTIPLYING.search(json.dumps(self.published)):
            self._root = _graph(self.published)
        self._validator = _compile(self.published)

    @cached_property
    def _root(self) -> Subschema:
        return _graph(self.published)

    def problems(self, value: object) -> list[ArgumentProblem]:
        """The first few. A value that cannot be checked within the limits has that as one."""
        extent = measure(value)
        if extent.depth > MAX_JSON_DEPTH:
            return [((), f"they nest deeper than {MAX_JSON_DEPTH} levels")]
        work = extent.size * self._root.load(extent.depth)
        try:
            if work <= MAX_WORK_FOR_VERDICT and self._validator.is_valid(value):
                return []
            if work <= MAX_WORK_FOR_ERRORS:
                errors = self._validator.iter_errors(value)
                return list(islice(self._problems(errors), _MAX_PROBLEMS))
            return self._stepwise_problems(value, extent, invalid=work <= MAX_WORK_FOR_VERDICT)
        except ValueError as error:
            return [((), f"they are not JSON: {error}")]

    def _problems(
        self, errors: Iterable[ValidationError], start: Sequence[str | int] = ()
    ) -> Iterator[ArgumentProblem]:
        for error in errors:
            path = [*start, *error.instance_path]
            if isinstance(error.kind, Kind.AdditionalProperties) and not path:
                for name in error.kind.unexpected:
                    yield [name], self._unexpected()
            else:
                yield path, _explain(error)

    def _unexpected(self) -> str:
        return "there is no such property"

    def _stepwise_problems(
        self, value: object, extent: Extent, invalid: bool
    ) -> list[ArgumentProblem]:
        """`invalid` says that the library has refused the value, so only the place is unknown."""
        deadline = Deadline()
        problems: list[ArgumentProblem] = []
        try:
            for misfit in find_misfits(self._root, value, extent, _MAX_PROBLEMS, deadline):
                deadline.check()
                if misfit.message or misfit.forms:
                    problems.append((misfit.path, _explain_misfit(misfit, deadline)))
                else:
                    found = self._problems(_own_errors(misfit), misfit.path)
                    problems += islice(found, _MAX_PROBLEMS)
        except TooCostly as error:
            cause = f"something is wrong, but {error}" if invalid else str(error)
            return problems or [((), cause)]
        if invalid and not problems:
            return [((), "the value does not fit the schema")]
        # Several subschemas can find the same mistake.
        return list({describe(problem): problem for problem in problems}.values())[:_MAX_PROBLEMS]


class InputSchema(Schema):
    def __init__(self, schema: JsonObject) -> None:
        super().__init__(schema)
        if _refuses_every_object(self._validator.iter_errors({})):
            raise ConfigError(f"its input schema does not describe an object. {_OBJECT_EXAMPLE}")

    @property
    def defaults(self) -> JsonObject:
        return {
            name: schema["default"]
            for name, schema in self.published.get("properties", {}).items()
            if isinstance(schema, dict) and "default" in schema
        }

    def check(self, arguments: JsonObject) -> None:
        if problems := self.problems(arguments):
            raise InvalidArguments.listing(problems)

    def _unexpected(self) -> str:
        known = ", ".join(self.published.get("properties", {})) or "none"
        return f"there is no such argument. The arguments are: {known}"


def _storable_copy(schema: object) -> JsonObject:
    if not isinstance(schema, dict):
        raise ConfigError(f"its input schema is not a dict. {_OBJECT_EXAMPLE}")
    try:
        data = json.dumps(
            schema, allow_nan=False, ensure_ascii=False, separators=(",", ":")
        ).encode()
        copy: JsonObject = json.loads(data)
    except (TypeError, ValueError, RecursionError) as error:
        raise ConfigError(f"its input schema is not JSON ({error}). Use JSON values.") from None
    if too_deep(copy):
        raise ConfigError(
            f"its input schema nests deeper than {MAX_JSON_DEPTH} levels. Move parts into $defs."
        )
    if len(data) > MAX_SCHEMA_BYTES:
        raise ConfigError(
            f"its input schema takes {len(data):,} bytes, and the limit is "
            f"{MAX_SCHEMA_BYTES // KIB} KiB. Shorten it, or split the tool."
        )
    return copy


def _graph(schema: JsonObject) -> Subschema:
    try:
        return SchemaGraph(schema).root
    except TooCostly as error:
        raise ConfigError(
            f"its input schema {error}. Use fewer references inside allOf, anyOf and oneOf."
        ) from None
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        _compile(schema)  # The library explains it better.
        raise ConfigError(f"its input schema is not valid JSON Schema ({error}).") from None


def _compile(schema: JsonObject) -> jsonschema_rs.Validator:
    try:
        return validator(schema)
    except ValidationError as error:
        if isinstance(error.kind, Kind.Referencing):
            raise ConfigError(
                f"its input schema has a reference that leads nowhere ({error.message}). "
                "Nothing is ever fetched, so put what it refers to under $defs."
            ) from None
        problem = describe((error.instance_path, _explain(error)))
        raise ConfigError(f"its input schema is not valid JSON Schema ({problem}).") from None
    except ValueError as error:
        raise ConfigError(f"its input schema is not valid JSON Schema ({error}).") from None


def _refuses_every_object(errors: Iterable[ValidationError]) -> bool:
    """Judged by why `{}` fails, which sees through `$ref`, `allOf` and the like."""
    for error in errors:
        match error.kind:
            case Kind.Type():
                return True
            case Kind.Enum(options) if not any(isinstance(option, dict) for option in options):
                return True
            case Kind.Constant(expected) if not isinstance(expected, dict):
                return True
            case Kind.AnyOf(forms) | Kind.OneOfNotValid(forms):
                if all(map(_refuses_every_object, forms)):
                    return True
    return False


def _explain(error: ValidationError, levels: int = 3) -> str:
    """The library's message, except where that leaves out what was expected."""
    match error.kind:
        case Kind.Type(types):
            return f"expected {' or '.join(types)}, got {_show(error.instance)}"
        case Kind.Enum(options):
            return f"got {_show(error.instance)}, expected one of {', '.join(map(_show, options))}"
        case Kind.AnyOf(forms) | Kind.OneOfNotValid(forms) if levels:
            depth = len(error.instance_path)
            reasons = (
                describe((first.instance_path[depth:], _explain(first, levels - 1)))
                for form in forms
                for first in form[:1]
            )
            return _fits_none(reasons)
    return error.message


def _explain_misfit(misfit: Misfit, deadline: Deadline, levels: int = 3) -> str:
    deadline.check()
    if not misfit.forms:
        return misfit.message or _explain(_own_errors(misfit)[0])
    if not levels:
        return "fits none of the allowed forms"
    # A message is cut to length, so the forms that came nearest to fitting go first.
    forms = sorted(misfit.forms, key=lambda form: (_is_wrong_tag(form), -len(form.path)))
    return _fits_none(
        describe((form.path, _explain_misfit(form, deadline, levels - 1)))
        for form in forms[:_MAX_FORMS]
    )


def _is_wrong_tag(misfit: Misfit) -> bool:
    own = misfit.subschema.own
    return bool(misfit.path) and isinstance(own, dict) and "const" in own


def _own_errors(misfit: Misfit) -> list[ValidationError]:
    """Only the first for a large value, because each holds a copy of it."""
    own = misfit.subschema.own_validator
    if measure(misfit.value).size * misfit.subschema.weight <= MAX_WORK_FOR_ERRORS:
        return list(own.iter_errors(misfit.value))
    try:
        own.validate(misfit.value)
    except ValidationError as error:
        return [error]
    return []


def _fits_none(reasons: Iterable[str]) -> str:
    return f"fits none of the allowed forms ({'; or '.join(dict.fromkeys(reasons))})"


def _show(value: object) -> str:
    return shorten(json.dumps(value, ensure_ascii=False, default=str), 60)
