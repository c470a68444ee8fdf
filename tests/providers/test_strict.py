"""Schemas in strict mode: each API takes them, and what was valid stays valid."""

import json
from pathlib import Path
from typing import Annotated, Literal

import jsonschema_rs
import pytest
from pydantic import BaseModel, Field

from tests.providers.harness import STOCK
from tests.support.vendors import AnthropicServer
from tests.support.vendors.strict_rules import check_anthropic, check_openai
from toolbus.providers.strict.dialects import anthropic_strict, openai_strict
from toolbus.providers.strict.nulls import without_filler_nulls

BFCL = Path(__file__).parents[3] / "shared" / "data" / "bfcl"


class Card(BaseModel):
    kind: Literal["card"]
    number: str = Field(min_length=4, json_schema_extra={"pattern": "^(?!0)"})


class Cash(BaseModel):
    kind: Literal["cash"]
    change: float = Field(default=0, ge=0)


class Order(BaseModel):
    pay: Annotated[Card | Cash, Field(discriminator="kind")]
    size: tuple[int, int]
    tags: set[str] = Field(default=set(), max_length=3)
    note: str | None = None


class Tree(BaseModel):
    name: str
    children: list["Tree"] = []


def holding(**properties):
    return {"type": "object", "properties": properties}


def test_what_a_grammar_cannot_check_is_told_in_words():
    schema = Order.model_json_schema()

    check_openai(openai_strict(schema))
    check_anthropic([lowered := anthropic_strict(schema)], None)

    change = lowered["properties"]["pay"]["anyOf"][1]["properties"]["change"]
    assert '"minimum":0' in change["description"] and "minimum" not in change


def test_a_null_that_stands_for_a_missing_property_is_dropped_at_any_depth():
    given = {"pay": {"kind": "cash", "change": None}, "size": [1, 2], "tags": None, "note": None}
    schema = Order.model_json_schema()

    assert jsonschema_rs.is_valid(openai_strict(schema), given)
    assert without_filler_nulls(given, schema) == {
        "pay": {"kind": "cash"},
        "size": [1, 2],
        "note": None,
    }


def test_recursion_is_strict_only_where_the_api_takes_it():
    schema = Tree.model_json_schema()

    check_openai(lowered := openai_strict(schema))

    assert jsonschema_rs.is_valid(
        lowered, {"name": "a", "children": [{"name": "b", "children": []}]}
    )
    assert anthropic_strict(schema) is None


@pytest.mark.parametrize(
    "schema",
    [
        holding(labels={"type": "object", "additionalProperties": {"type": "string"}}),
        holding(anything={}),
        holding(choice={"enum": list(range(1001))}),
    ],
    ids=["a dictionary", "no type", "a long enum"],
)
def test_a_schema_that_cannot_be_strict_is_not_narrowed(schema):
    assert openai_strict(schema) is None


async def test_tools_beyond_anthropics_limits_are_sent_but_not_strict(connect):
    link = await connect(AnthropicServer)
    three_optionals = holding(**{name: {"type": "string"} for name in "abc"})
    schemas = [three_optionals] * 10 + [holding()] * 20
    tools = [
        STOCK.model_copy(update={"name": f"t{n}", "input_schema": schema})
        for n, schema in enumerate(schemas)
    ]

    sent = (await link.show(tools=tools, strict=True)).body["tools"]

    strict = [bool(tool.get("strict")) for tool in sent]
    assert strict == [True] * 8 + [False] * 2 + [True] * 12 + [False] * 8


def filled(value, schema):
    """As a model held to an all-required schema would send it."""
    options = schema.get("anyOf", [schema])
    if isinstance(value, list):
        return [filled(item, options[0]["items"]) for item in value]
    if isinstance(value, dict):
        return {k: filled(value.get(k), v) for k, v in options[0]["properties"].items()}
    return value


@pytest.mark.skipif(not BFCL.is_dir(), reason="../shared/data is absent")
def test_real_schemas_lower_and_their_valid_calls_come_back_unchanged():
    checked = 0
    for case in map(json.loads, (BFCL / "parallel.jsonl").read_bytes().splitlines()):
        schemas = {tool["name"]: tool["input_schema"] for tool in case["tools"]}
        for call, valid in zip(case["calls"], case["valid"], strict=True):
            schema, arguments = schemas[call["name"]], call["arguments"]
            if lowered := anthropic_strict(schema):
                check_anthropic([lowered], None)
            if valid and (lowered := openai_strict(schema)):
                check_openai(lowered)
                sent = filled(arguments, lowered)
                assert jsonschema_rs.is_valid(lowered, sent), case["id"]
                declared = {k: v for k, v in arguments.items() if k in schema["properties"]}
                assert without_filler_nulls(sent, schema) == declared, case["id"]
                checked += 1
    assert checked > 700
