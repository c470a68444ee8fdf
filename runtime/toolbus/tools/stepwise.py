"""Checks a value one subschema at a time, where one call to jsonschema_rs could take too long.

This module applies only the keywords that hold subschemas, and the library judges all the others.
Each pair of a subschema and a value is judged once, so alternatives do not multiply with depth.
"""

import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from jsonschema_rs import Draft201909

from toolbus.tools.effort import MAX_WORK_FOR_VERDICT, Deadline, Extent, TooCostly
from toolbus.tools.subschemas import Subschema

MAX_BACKTRACKED_LENGTH = 20_000

_Step = str | int


class Mismatch(NamedTuple):
    """A value that fails a subschema. With no `message` or `forms`, it breaks `subschema.own`."""

    subschema: Subschema
    value: Any
    path: tuple[_Step, ...] = ()
    message: str | None = None
    forms: tuple["Mismatch", ...] = ()
    """Why each alternative of an `anyOf` or `oneOf` fails, with paths that start at the value."""


def find_mismatches(
    root: Subschema, value: Any, extent: Extent, wanted: int, deadline: Deadline
) -> list[Mismatch]:
    """Return up to `wanted` mismatches, or none if the value is valid. May raise `TooCostly`."""
    try:
        return _Check(extent, deadline).mismatches(root, value, wanted)
    except RecursionError:
        raise TooCostly(
            "checking against the schema follows too many references. Nest values less deeply"
        ) from None


class _Check:
    def __init__(self, extent: Extent, deadline: Deadline) -> None:
        self._depth = extent.depth
        self._max_load = MAX_WORK_FOR_VERDICT // extent.size
        self._deadline = deadline
        self._known: dict[tuple[Subschema, int, int], list[Mismatch]] = {}
        self._covered: dict[tuple[Subschema, int], set[_Step]] = {}

    def mismatches(self, schema: Subschema, value: Any, wanted: int = 1) -> list[Mismatch]:
        if len(schema.references) == 1 and not schema.under and not schema.own:
            schema = schema.references[0]  # This spares a frame at each level of the value.
        key = (schema, id(value), wanted)
        if key in self._known:
            return self._known[key]
        self._deadline.check()
        if self._surely_fits(schema, value):
            return []
        # As in the library, a subschema that leads back to itself on the same value passes there.
        self._known[key] = []
        found = [] if schema.own_validator.is_valid(value) else [Mismatch(schema, value)]
        if len(found) < wanted:
            for step, inner_schema, inner in self._required(schema, value):
                for mismatch in self.mismatches(inner_schema, inner, wanted):
                    found.append(mismatch._replace(path=(*step, *mismatch.path)))
                if len(found) >= wanted:
                    break
        if len(found) < wanted and schema.under:
            found += self._check_counts(schema, value) or self._check_unevaluated(schema, value)
        self._known[key] = found[:wanted]
        return self._known[key]

    def _surely_fits(self, schema: Subschema, value: Any) -> bool:
        """Whether the far faster jsonschema_rs can check this part cheaply and accepts it."""
        if schema.load(self._depth) <= self._max_load and schema.whole_validator:
            return schema.whole_validator.is_valid(value)
        if schema.backtracking_patterns:
            _check_lengths(schema, value)
        return False

    def _required(
        self, schema: Subschema, value: Any
    ) -> Iterator[tuple[tuple[_Step, ...], Subschema, Any]]:
        """Yield (path, subschema, part) for each subschema that the value or a part must fit."""
        for step, inner in _inner_schemas(schema, value):
            yield (step,), inner, value[step]
        if isinstance(value, dict) and (names := schema.only("propertyNames")):
            yield from (((), names, name) for name in value)
        for each in self._applicable(schema, value):
            yield (), each, value

    def _check_unevaluated(self, schema: Subschema, value: Any) -> list[Mismatch]:
        """Find the first property or item that breaks an `unevaluated` keyword."""
        if not (rest := _unevaluated(schema, value)):
            return []
        covered = self._evaluated(schema, value)
        for step in _steps(value):
            if step not in covered and (found := self.mismatches(rest, value[step])):
                if rest.source is False:
                    kind = "properties" if isinstance(value, dict) else "items"
                    message = f"Unevaluated {kind} are not allowed ({step!r} was unexpected)"
                    return [Mismatch(schema, value, message=message)]
                return [found[0]._replace(path=(step, *found[0].path))]
        return []

    def _applicable(self, schema: Subschema, value: Any) -> list[Subschema]:
        found = [*schema.references, *schema.under.get("allOf", {}).values()]
        for word in ("dependencies", "dependentSchemas") if isinstance(value, dict) else ():
            found += [each for name, each in schema.under.get(word, {}).items() if name in value]
        condition = schema.only("if")
        if condition and (
            branch := schema.only("else" if self.mismatches(condition, value) else "then")
        ):
            found.append(branch)
        return found

    def _check_counts(self, schema: Subschema, value: Any) -> list[Mismatch]:
        """Check the keywords that count matches: `anyOf`, `oneOf`, `not` and `contains`."""
        found, messages = [], []
        for word in ("anyOf", "oneOf"):
            fitting = 0
            failures: list[Mismatch] = []
            for form in schema.under.get(word, {}).values():
                failure = self.mismatches(form, value)
                failures += failure
                fitting += not failure
                if fitting and word == "anyOf":
                    break
            if fitting > 1:
                messages.append(
                    "the value is valid under more than one of the schemas listed in the "
                    "'oneOf' keyword"
                )
            elif failures and not fitting:
                # If an alternative failed only at a nested set of alternatives, report that one.
                deepest = max(failures, key=lambda mismatch: len(mismatch.path))
                is_below = deepest.path and deepest.forms
                found.append(
                    deepest if is_below else Mismatch(schema, value, forms=tuple(failures))
                )
        if (banned := schema.only("not")) and not self.mismatches(banned, value):
            text = json.dumps(banned.source, ensure_ascii=False, separators=(",", ":"))
            messages.append(f"{text} is not allowed for the value")
        if isinstance(value, list | tuple) and "contains" in schema.under:
            bounds = schema.own if schema.draft >= Draft201909 else {}
            count = len(self._contained(schema, value))
            if not bounds.get("minContains", 1) <= count <= bounds.get("maxContains", count):
                messages.append(f"{count} items fit the schema under 'contains', a wrong number")
        return found + [Mismatch(schema, value, message=message) for message in messages]

    def _contained(self, schema: Subschema, items: Sequence[Any]) -> list[int]:
        wanted = schema.only("contains")
        return [n for n, item in enumerate(items) if wanted and not self.mismatches(wanted, item)]

    def _evaluated(self, schema: Subschema, value: Any) -> set[_Step]:
        """Return the names or indexes exempt from the subschema's `unevaluated` keyword."""
        key = (schema, id(value))
        if key in self._covered:
            return self._covered[key]
        self._deadline.check()
        covered = self._covered[key] = {step for step, _ in _inner_schemas(schema, value)}
        if isinstance(value, list | tuple):
            covered.update(self._contained(schema, value))
        groups = (schema.under.get(word, {}).values() for word in ("anyOf", "oneOf", "if"))
        fitting = [each for group in groups for each in group if not self.mismatches(each, value)]
        for each in (*self._applicable(schema, value), *fitting):
            covered.update(
                _steps(value) if _unevaluated(each, value) else self._evaluated(each, value)
            )
        return covered


def _inner_schemas(schema: Subschema, value: Any) -> Iterator[tuple[_Step, Subschema]]:
    if isinstance(value, dict):
        named, others = schema.under.get("properties", {}), schema.only("additionalProperties")
        # Scalars come first, so that an alternative with the wrong tag fails before any recursion.
        for name in sorted(value, key=lambda name: isinstance(value[name], dict | list)):
            matching = [named[name]] if name in named else []
            for pattern, names in schema.name_validators.items():
                if names.is_valid(name):
                    matching.append(schema.under["patternProperties"][pattern])
            for each in matching or ([others] if others else []):
                yield name, each
    elif isinstance(value, list | tuple):
        leading, rest = schema.under.get("prefixItems", {}), schema.only("items")
        if "items" in schema.under and not rest:
            leading, rest = schema.under["items"], schema.only("additionalItems")
        for index in range(len(value) if rest else min(len(value), len(leading))):
            if item := leading.get(index, rest):
                yield index, item


def _unevaluated(schema: Subschema, value: Any) -> Subschema | None:
    if isinstance(value, dict):
        return schema.only("unevaluatedProperties")
    return schema.only("unevaluatedItems") if isinstance(value, list | tuple) else None


def _steps(value: Any) -> Iterator[_Step]:
    return iter(value if isinstance(value, dict) else range(len(value)))


def _check_lengths(schema: Subschema, value: Any) -> None:
    """Refuse long text for an unanchored backtracking pattern: a quadratic, unstoppable match."""
    if all(pattern.startswith("^") for pattern in schema.backtracking_patterns):
        return
    texts = value if isinstance(value, dict) else [value]
    if any(isinstance(text, str) and len(text) > MAX_BACKTRACKED_LENGTH for text in texts):
        raise TooCostly(
            f"a text of more than {MAX_BACKTRACKED_LENGTH:,} characters cannot be checked against "
            "a pattern with lookaround or a back-reference. Send a shorter text"
        )
