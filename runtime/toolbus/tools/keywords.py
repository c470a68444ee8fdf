"""How jsonschema_rs is set up, so that a schema and its parts are judged alike."""

from typing import Any

import jsonschema_rs

DRAFTS: dict[int, type[jsonschema_rs.Validator]] = {
    jsonschema_rs.Draft4: jsonschema_rs.Draft4Validator,
    jsonschema_rs.Draft6: jsonschema_rs.Draft6Validator,
    jsonschema_rs.Draft7: jsonschema_rs.Draft7Validator,
    jsonschema_rs.Draft201909: jsonschema_rs.Draft201909Validator,
    jsonschema_rs.Draft202012: jsonschema_rs.Draft202012Validator,
}


def validator(schema: Any, draft: int | None = None) -> jsonschema_rs.Validator:
    create = jsonschema_rs.validator_for if draft is None else DRAFTS[draft]
    # The mask keeps a long value from crowding what was expected out of a message.
    return create(schema, offline=True, mask="the value", keywords={"uniqueItems": _UniqueItems})


class _UniqueItems:
    """The library's own takes quadratic time for integers beyond 2**53, such as many ids."""

    def __init__(self, parent_schema: dict[str, Any], value: Any, schema_path: list[str | int]):
        self._wanted = value is True

    def validate(self, instance: Any) -> None:
        applies = self._wanted and isinstance(instance, list | tuple)
        if applies and len(set(map(_canonical, instance))) < len(instance):
            raise ValueError("the value has non-unique elements")


def _canonical(value: Any) -> str:
    """The same text for values that JSON Schema takes as equal, such as 1 and 1.0."""
    if isinstance(value, dict):
        return "{" + ",".join(sorted(f"{k!r}:{_canonical(v)}" for k, v in value.items())) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(map(_canonical, value)) + "]"
    return repr(int(value) if isinstance(value, float) and value.is_integer() else value)
