"""A tool's JSON Schema: whether it is fit to publish, and what it says of a call."""

import json
from collections.abc import Iterable, Iterator
from itertools import islice

import jsonschema_rs
from jsonschema_rs import ValidationError
from jsonschema_rs import ValidationErrorKind as Kind

from toolbus.errors import ConfigError
from toolbus.tools.errors import InvalidArguments, Problem, describe
from toolbus.wire.base import KIB, JsonObject
from toolbus.wire.text import MAX_JSON_DEPTH, shorten, too_deep

MAX_SCHEMA_BYTES = 256 * KIB

_OBJECT_EXAMPLE = 'Arguments have names, so use {"type": "object", "properties": {...}}.'


class InputSchema:
    def __init__(self, schema: JsonObject) -> None:
        self.published = _storable_copy(schema)
        self._validator = _compile(self.published)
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

    def problems(self, value: JsonObject) -> list[Problem]:
        """The first few."""
        if too_deep(value):
            return [((), f"they nest deeper than {MAX_JSON_DEPTH} levels")]
        try:
            if self._validator.is_valid(value):
                return []
            return list(islice(self._problems(self._validator.iter_errors(value)), 20))
        except ValueError as error:
            return [((), f"they are not JSON: {error}")]

    def _problems(self, errors: Iterable[ValidationError]) -> Iterator[Problem]:
        for error in errors:
            if isinstance(error.kind, Kind.AdditionalProperties) and not error.instance_path:
                known = ", ".join(self.published.get("properties", {})) or "none"
                for name in error.kind.unexpected:
                    yield [name], f"there is no such argument. The arguments are: {known}"
            else:
                yield error.instance_path, _explain(error)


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


def _compile(schema: JsonObject) -> jsonschema_rs.Validator:
    try:
        # The mask keeps a long value from crowding what was expected out of a message.
        return jsonschema_rs.validator_for(schema, offline=True, mask="the value")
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
            return f"fits none of the allowed forms ({'; or '.join(dict.fromkeys(reasons))})"
    return error.message


def _show(value: object) -> str:
    return shorten(json.dumps(value, ensure_ascii=False, default=str), 60)
