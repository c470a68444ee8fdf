"""Arguments that would take a library for ever, or all memory, to check."""

import json
import subprocess
import sys
from dataclasses import dataclass
from datetime import date
from enum import Enum
from pathlib import Path
from typing import Any, Literal, Union

import jsonschema_rs
import pytest
from pydantic import BaseModel, ConfigDict, Field, model_validator
from typing_extensions import TypeAliasType, TypedDict

from toolbus.errors import ConfigError
from toolbus.providers import without_filler_nulls
from toolbus.providers.schemas import lower_schema
from toolbus.providers.strict.dialects import openai_strict
from toolbus.tools import Context, InvalidArguments, Tool, tool
from toolbus.tools.schema import InputSchema

Term = Union["All", "Some", "Negated", "Pair", "Named", "Since"]


class Quantifier(Enum):
    ANY = "any"
    ONE = "one"


class Since(BaseModel):
    model_config = ConfigDict(strict=True)
    day: date


class All(BaseModel):
    args: list[Term]
    kind: Literal["all"] = Field("all", alias="op")


class Some(BaseModel):
    args: list[Term]
    op: Quantifier


class Negated(BaseModel):
    args: list[Term]
    op: Literal["negated"]

    @model_validator(mode="after")
    def _has_one(self):
        if len(self.args) != 1:
            raise ValueError("give one term")
        return self


@dataclass
class Pair:
    args: list[Term]
    op: Literal["pair"]


class Named(TypedDict):
    args: list[Term]
    name: str


class Left(BaseModel):
    next: Union["Left", "Right", None]


class Right(BaseModel):
    next: Union["Left", "Right", None]


class Built(BaseModel):
    next: Union["Built", Left, None]

    def __init__(self, **fields):
        super().__init__(**fields)


Nest = TypeAliasType("Nest", "list[Nest] | tuple[Nest, ...] | date")


@tool
async def find(
    where: All | Some | Negated | Pair | Named | Since | None = None,
    alike: Left | Right | None = None,
    built: Built | None = None,
    nest: Nest | None = None,
    days: list[date] | None = None,
):
    return where


def tree(levels: int, bottom: dict) -> dict:
    marks = [{"op": "all"}, {"op": "one"}, {"op": "negated"}, {"op": "pair"}, {"name": "n"}]
    for level in range(levels):
        bottom = {"args": [bottom], **marks[level % len(marks)]}
    return bottom


def nested(levels: int, value: Any, name: str | None = "next") -> Any:
    for _ in range(levels):
        value = {name: value} if name else [value]
    return value


def doubling(steps: int, keyword: str, around=lambda reference: reference) -> dict:
    links = {f"d{n}": {keyword: [around({"$ref": f"#/$defs/d{n + 1}"})] * 2} for n in range(steps)}
    return {"$ref": "#/$defs/d0", "$defs": {**links, f"d{steps}": {"type": "object"}}}


def syntax_tree(kinds: int) -> dict:
    node = {"oneOf": [{"$ref": f"#/$defs/{n}"} for n in range(kinds)]}
    forms = {
        str(n): {"properties": {"args": {"items": node}, "op": {"const": n}}} for n in range(kinds)
    }
    return {**node, "$defs": forms}


def raw(schema: dict) -> Tool:
    return Tool(name="raw", input_schema=schema, handler=lambda arguments, context: None)


def text_field(schema: dict, value: Any):
    return raw({"properties": {"text": schema}}).prepare({"text": value})


def syntax(levels: int) -> dict:
    return {"args": [syntax(levels - 1)] if levels else [], "op": 24}


def in_property(reference: dict) -> dict:
    return {"properties": {"next": reference}}


DAY = {"day": "2026-01-31"}
CASES = {
    "valid tree": (lambda: find.prepare({"where": tree(30, DAY)}), "accepted"),
    "wrong type": (
        lambda: find.prepare({"where": tree(30, {"day": 5})}),
        "args[0]: fits none of the allowed forms (day: expected string, got 5",
    ),
    "wrong date": (
        lambda: find.prepare({"where": tree(30, {"day": "soon"})}),
        "Since.day: Input should be a valid date",
    ),
    "validator": (
        lambda: find.prepare({"where": tree(29, {"op": "negated", "args": []})}),
        "give one term",
    ),
    "members alike": (lambda: find.prepare({"alike": nested(60, None)}), "too many ways"),
    "few members alike": (lambda: find.prepare({"alike": nested(12, None)}), "accepted"),
    "own init": (lambda: find.prepare({"built": nested(60, None)}), "define __init__"),
    "alias": (lambda: find.prepare({"nest": nested(60, "soon", None)}), "too many ways"),
    "wrong items": (lambda: find.prepare({"days": [1] * 10**6}), "[0]: expected string, got 1"),
    "wrong dates": (lambda: find.prepare({"days": ["x"] * 10**6}), "days[0]: Input should be"),
    "many kinds": (lambda: raw(syntax_tree(25)).prepare(syntax(30)), "accepted"),
    "doubling in place": (lambda: raw(doubling(40, "allOf")), "more than 10,000 subschemas"),
    "doubling by level": (
        lambda: raw(doubling(50, "allOf", in_property)).prepare(nested(50, 1)),
        "next: expected object, got 1",
    ),
    "large ids": (
        lambda: text_field({"uniqueItems": True}, [2**70 + n % 99_999 for n in range(100_000)]),
        "non-unique",
    ),
    "lookahead": (lambda: text_field({"pattern": "(?=.*x)a"}, "a" * 10**6), "shorter text"),
    "backtracking": (
        lambda: text_field(
            {"items": {"not": {"pattern": r"^(?=a)(a|aa)+\1$"}}},
            [f"{'a' * 40}{n}" for n in range(50_000)],
        ),
        "more than 2 seconds",
    ),
    "lowering": (lambda: lower_schema(doubling(40, "allOf")), "accepted"),
    "strict lowering": (lambda: openai_strict(doubling(40, "allOf")), "accepted"),
    "filler": (lambda: without_filler_nulls({"a": None}, doubling(40, "allOf")), "accepted"),
}


def outcome(name: str) -> str:
    try:
        CASES[name][0]()
    except (InvalidArguments, ConfigError) as error:
        return str(error)
    return "accepted"


@pytest.fixture(scope="module")
def outcomes() -> dict[str, str]:
    """From a process with limits, which ends early if a case is not bounded."""
    program = f"""
import json, resource, sys
sys.path.append({str(Path(__file__).parent)!r})
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
import {Path(__file__).stem} as cases
for name in cases.CASES:
    print(json.dumps([name, cases.outcome(name)]), flush=True)
"""
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    return dict.fromkeys(CASES, ran.stderr) | dict(map(json.loads, ran.stdout.splitlines()))


@pytest.mark.parametrize("name", CASES)
def test_costly_value_gets_a_short_answer(outcomes, name):
    assert CASES[name][1] in outcomes[name]
    assert len(outcomes[name]) < 7000


async def test_tree_becomes_the_values_that_pydantic_gives():
    arguments = {"args": [tree(5, DAY), {"args": [DAY]}], "op": "all"}

    converted = await find.prepare({"where": arguments})(Context())

    assert converted == All.model_validate_json(json.dumps(arguments))


def test_mistakes_in_a_large_value_read_as_in_a_small_one():
    row = {"type": "object", "required": ["a", "b"], "properties": {"c": {"enum": [1]}}}
    schema = InputSchema({"properties": {"rows": {"items": row}}})
    wrong = [{}, {"a": 1, "b": 1, "c": 2}, 3]

    few = schema.problems({"rows": wrong})

    assert len(few) == 4
    assert schema.problems({"rows": wrong + [{"a": 1, "b": 1}] * 20_000}) == few


def test_reference_that_no_value_reaches_may_lead_nowhere():
    assert InputSchema({"then": {"$ref": "#/nowhere"}}).problems({}) == []


TEXT = {"type": "string"}
VALUES = [1, "a", [], [1, 1.0], [1, True], ["a", 1], ["a", "b"], {}, {"a": 1}, {"a": "a", "b": 1}]


@pytest.mark.parametrize(
    "draft",
    ["http://json-schema.org/draft-07/schema#", "https://json-schema.org/draft/2020-12/schema"],
)
@pytest.mark.parametrize(
    "part",
    [
        {"oneOf": [{"required": ["a"]}, {"required": ["b"]}]},
        {"not": TEXT},
        {"if": {"type": "array"}, "then": {"minItems": 1}, "else": TEXT},
        {"$ref": "#/definitions/text", "minLength": 2},
        {"patternProperties": {"^a": TEXT}, "additionalProperties": False},
        {"properties": {"a": {}}, "additionalProperties": TEXT},
        {"propertyNames": {"const": "a"}},
        {"dependencies": {"a": ["b"], "b": {"maxProperties": 1}}},
        {"dependentSchemas": {"a": {"required": ["b"]}}},
        {"prefixItems": [TEXT], "items": {"type": "integer"}},
        {"contains": TEXT, "maxContains": 1},
        {"uniqueItems": True},
        {"anyOf": [{"properties": {"a": TEXT}}, {}], "unevaluatedProperties": {"const": 1}},
        {"allOf": [{"prefixItems": [TEXT]}], "unevaluatedItems": False},
        {"items": {"$ref": "#/properties/v"}, "type": ["array", "string"]},
    ],
    ids=str,
)
def test_stepwise_check_agrees_with_the_library(monkeypatch, draft, part):
    monkeypatch.setattr("toolbus.tools.schema.MAX_WORK_FOR_VERDICT", 0)
    monkeypatch.setattr("toolbus.tools.schema.MAX_WORK_FOR_ERRORS", 0)
    monkeypatch.setattr("toolbus.tools.stepwise.MAX_WORK_FOR_VERDICT", 0)
    source = {"$schema": draft, "properties": {"v": part}, "definitions": {"text": TEXT}}
    schema = InputSchema(source)

    accepted = [value for value in VALUES if not schema.problems({"v": value})]

    assert accepted == [value for value in VALUES if jsonschema_rs.is_valid(source, {"v": value})]
