"""Checking a value one subschema at a time, where the library could take too long in one call.

Only the keywords that hold subschemas are applied here, and the library judges all the others.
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


class Misfit(NamedTuple):
    """Unless it has a message or forms, the value breaks one of the subschema's own keywords."""

    subschema: Subschema
    value: Any
    path: tuple[_Step, ...] = ()
    message: str | None = None
    forms: tuple["Misfit", ...] = ()
    """Why each alternative fails, with paths that start at the value."""


def find_misfits(
    root: Subschema, value: Any, extent: Extent, wanted: int, deadline: Deadline
) -> list[Misfit]:
    """The first few, or none if the value is valid. Raises `TooCostly`."""
    try:
        return _Check(extent, deadline).misfits(root, value, wanted)
    except RecursionError:
        raise TooCostly(
            "checking against the schema follows too many references. Nest values less deeply"
        ) from None


class _Check:
    def __init__(self, extent: Extent, deadline: Deadline) -> None:
        self._depth = extent.depth
        self._max_load = MAX_WORK_FOR_VERDICT // extent.size
        self._deadline = deadline
        self._known: dict[tuple[Subschema, int, int], list[Misfit]] = {}
        self._covered: dict[tuple[Subschema, int], set[_Step]] = {}

    def misfits(self, schema: Subschema, value: Any, wanted: int = 1) -> list[Misfit]:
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
        found = [] if schema.own_validator.is_valid(value) else [Misfit(schema, value)]
        if len(found) < wanted:
            for step, inner_schema, inner in self._required(schema, value):
                for misfit in self.misfits(inner_schema, inner, wanted):
                    found.append(misfit._replace(path=(*step, *misfit.path)))
                if len(found) >= wanted:
                    break
        if len(found) < wanted and schema.under:
            found += self._counted(schema, value) or self._left_over(schema, value)
        self._known[key] = found[:wanted]
        return self._known[key]

    def _surely_fits(self, schema: Subschema, value: Any) -> bool:
        """The library is far faster, so it gets each part that it can finish in one call."""
        if schema.load(self._depth) <= self._max_load and schema.whole_validator:
            return schema.whole_validator.is_valid(value)
        if schema.backtracking_patterns:
            _check_lengths(schema, value)
        return False

    def _required(
        self, schema: Subschema, value: Any
    ) -> Iterator[tuple[tuple[_Step, ...], Subschema, Any]]:
        """Each subschema that the value or a part of it must fit, with the way to that part."""
        for step, inner in _inner_schemas(schema, value):
            yield (step,), inner, value[step]
        if isinstance(value, dict) and (names := schema.only("propertyNames")):
            yield from (((), names, name) for name in value)
        for each in self._in_force(schema, value):
            yield (), each, value

    def _left_over(self, schema: Subschema, value: Any) -> list[Misfit]:
        """The first property or item that breaks an `unevaluated` keyword."""
        if not (rest := _unevaluated(schema, value)):
            return []
        covered = self._evaluated(schema, value)
        for step in _steps(value):
            if step not in covered and (found := self.misfits(rest, value[step])):
                if rest.source is False:
                    kind = "properties" if isinstance(value, dict) else "items"
                    message = f"Unevaluated {kind} are not allowed ({step!r} was unexpected)"
                    return [Misfit(schema, value, message=message)]
                return [found[0]._replace(path=(step, *found[0].path))]
        return []

    def _in_force(self, schema: Subschema, value: Any) -> list[Subschema]:
        found = [*schema.references, *schema.under.get("allOf", {}).values()]
        for word in ("dependencies", "dependentSchemas") if isinstance(value, dict) else ():
            found += [each for name, each in schema.under.get(word, {}).items() if name in value]
        condition = schema.only("if")
        if condition and (
            branch := schema.only("else" if self.misfits(condition, value) else "then")
        ):
            found.append(branch)
        return found

    def _counted(self, schema: Subschema, value: Any) -> list[Misfit]:
        """The keywords that ask how many subschemas, or how many items, fit."""
        found, messages = [], []
        for word in ("anyOf", "oneOf"):
            fitting = 0
            failures: list[Misfit] = []
            for form in schema.under.get(word, {}).values():
                failure = self.misfits(form, value)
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
                # If a form got as far as other alternatives, the mistake is down there.
                deepest = max(failures, key=lambda misfit: len(misfit.path))
                is_below = deepest.path and deepest.forms
                found.append(deepest if is_below else Misfit(schema, value, forms=tuple(failures)))
        if (banned := schema.only("not")) and not self.misfits(banned, value):
            text = json.dumps(banned.source, ensure_ascii=False, separators=(",", ":"))
            messages.append(f"{text} is not allowed for the value")
        if isinstance(value, list | tuple) and "contains" in schema.under:
            bounds = schema.own if schema.draft >= Draft201909 else {}
            count = len(self._contained(schema, value))
            if not bounds.get("minContains", 1) <= count <= bounds.get("maxContains", count):
                messages.append(f"{count} items fit the schema under 'contains', a wrong number")
        return found + [Misfit(schema, value, message=message) for message in messages]

    def _contained(self, schema: Subschema, items: Sequence[Any]) -> list[int]:
        wanted = schema.only("contains")
        return [n for n, item in enumerate(items) if wanted and not self.misfits(wanted, item)]

    def _evaluated(self, schema: Subschema, value: Any) -> set[_Step]:
        """The names or indexes that the subschema's own `unevaluated` keyword leaves alone."""
        key = (schema, id(value))
        if key in self._covered:
            return self._covered[key]
        self._deadline.check()
        covered = self._covered[key] = {step for step, _ in _inner_schemas(schema, value)}
        if isinstance(value, list | tuple):
            covered.update(self._contained(schema, value))
        optional = (schema.under.get(word, {}).values() for word in ("anyOf", "oneOf", "if"))
        fitting = [each for group in optional for each in group if not self.misfits(each, value)]
        for each in (*self._in_force(schema, value), *fitting):
            covered.update(
                _steps(value) if _unevaluated(each, value) else self._evaluated(each, value)
            )
        return covered


def _inner_schemas(schema: Subschema, value: Any) -> Iterator[tuple[_Step, Subschema]]:
    if isinstance(value, dict):
        named, others = schema.under.get("properties", {}), schema.only("additionalProperties")
        # Plain values come first, so that a form with the wrong tag fails before it is descended.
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
    """Such a pattern is tried from each position, in quadratic time that nothing interrupts."""
    if all(pattern.startswith("^") for pattern in schema.backtracking_patterns):
        return
    texts = value if isinstance(value, dict) else [value]
    if any(isinstance(text, str) and len(text) > MAX_BACKTRACKED_LENGTH for text in texts):
        raise TooCostly(
            f"a text of more than {MAX_BACKTRACKED_LENGTH:,} characters cannot be checked against "
            "a pattern with lookaround or a back-reference. Send a shorter text"
        )
