"""How a record becomes bytes, and bytes a record."""

import hashlib
import json
from typing import Any, Generic, TypeVar

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError

FORMAT_VERSION = 2
"""The newest format that this release can read."""

KIB = 1024
MIB = 1024 * KIB
MINUTE = 60
HOUR = 60 * MINUTE
DAY = 24 * HOUR
# The longest wait. Users write "for ever" as a huge number, and sums of those would overflow.
FOREVER = 1000 * 365 * DAY

JsonObject = dict[str, Any]


class Value(BaseModel):
    """Part of a record. Unknown fields are ignored, so that a later release can add some."""

    model_config = ConfigDict(
        frozen=True, allow_inf_nan=False, use_attribute_docstrings=True, defer_build=True
    )


class Record(Value):
    v: int = 1
    """The lowest format version that reads this record rightly. Adding a field that older readers
    may ignore leaves it as it is."""


class Unreadable(Exception):
    """The bytes are no record of the expected kind."""


class NewerFormat(Exception):
    """A later release wrote the record. It must wait for an upgrade, and never be dropped."""

    def __init__(self, version: int) -> None:
        super().__init__(
            f"a record has format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade toolbus in this service."
        )


def encode(value: Value) -> bytes:
    return value.__pydantic_serializer__.to_json(value, exclude_none=True)


R = TypeVar("R", bound=Record)


class Decoder(Generic[R]):
    """Reads one record type, or a union of them."""

    def __init__(self, shape: Any) -> None:
        self._adapter: TypeAdapter[R] = TypeAdapter(shape)

    def __call__(self, data: bytes | None) -> R:
        try:
            record: R = self._adapter.validator.validate_json(data or b"")
        except ValidationError as error:
            _refuse_newer(_version_of(data or b""))
            raise Unreadable(describe_problems(error)) from None
        _refuse_newer(record.v)
        return record


def _version_of(data: bytes) -> int:
    try:
        return Record.model_validate_json(data).v
    except ValidationError:
        return FORMAT_VERSION


def _refuse_newer(version: int) -> None:
    if version > FORMAT_VERSION:
        raise NewerFormat(version)


def describe_problems(error: ValidationError) -> str:
    """The first few problems on one line, without the input that caused them."""
    return "; ".join(
        f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}".removeprefix(": ")[:300]
        for problem in error.errors()[:5]
    )


def fingerprint(tool: str, arguments: JsonObject) -> str:
    """Equal for calls that ask for the same, whatever the order of their keys."""
    return hashlib.sha256(json.dumps([tool, arguments], sort_keys=True).encode()).hexdigest()[:24]


def tenant_of(context: JsonObject) -> str | None:
    tenant = context.get("tenant")
    return tenant if tenant is None or isinstance(tenant, str) else json.dumps(tenant)
