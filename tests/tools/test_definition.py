"""Names, options, raw schemas and approval."""

import json
import math

import pytest

from toolbus.errors import ConfigError
from toolbus.tools import Tool, tool


def raw(**overrides) -> Tool:
    parts = {"name": "pay", "input_schema": {"type": "object"}, "handler": lambda a, c: a}
    return Tool(**parts | overrides)


def nested(levels):
    return {"type": "object", "properties": {"a": nested(levels - 1)} if levels else {}}


async def async_rule(arguments):
    return True


def test_defaults():
    pay = raw()

    assert (pay.policy.effect, pay.policy.timeout, pay.policy.queue_timeout) == ("write", 60, 300)
    assert (pay.concurrency, pay.rate_limit, pay.partitions) == (16, None, None)


@pytest.mark.parametrize(
    ("options", "retries", "approval"),
    [
        ({}, 0, False),
        ({"effect": "read"}, 2, False),
        ({"effect": "read", "retries": 0, "approval": True}, 0, True),
        ({"idempotent": True}, 2, False),
        ({"effect": "irreversible"}, 0, True),
        ({"effect": "irreversible", "approval": False}, 0, False),
        ({"effect": "irreversible", "approval": lambda arguments: False}, 0, False),
    ],
)
def test_policy_follows_from_the_effect(options, retries, approval):
    pay = raw(**options)

    assert (pay.policy.retries, pay.policy.approval) == (retries, approval)
    assert pay.needs_approval({}) is approval


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"effect": "delete"}, "'read', 'write' or 'irreversible'"),
        ({"timeout": 0}, "timeout"),
        ({"timeout": math.inf}, "finite"),
        ({"timeout": "5"}, "timeout"),
        ({"concurrency": True}, "concurrency"),
        ({"timout": 5}, "timout.*The options are"),
        ({"retries": 1}, "repeat its side effect"),
        ({"approval": "yes"}, "approval must be"),
        ({"approval": lambda amount, to: True}, "one dict"),
        ({"approval": async_rule}, "async"),
        ({"description": None}, "description"),
        ({"handler": lambda arguments: 1}, r"\(arguments, context\)"),
        ({"handler": lambda a, c: (yield)}, "generator"),
        ({"input_schema": "{}"}, "not a dict"),
        ({"input_schema": {"type": "string"}}, "describe an object"),
        ({"input_schema": {"oneOf": [{"type": "array"}, {"enum": [1]}]}}, "describe an object"),
        ({"input_schema": {"$ref": "#/$defs/a", "$defs": {"a": {"const": 1}}}}, "an object"),
        ({"input_schema": {"type": "objekt"}}, "not valid JSON Schema .type: "),
        ({"input_schema": {"default": {1}}}, "not JSON"),
        ({"input_schema": {"$ref": "#/$defs/missing"}}, "leads nowhere"),
        ({"input_schema": nested(40)}, "deeper than 64"),
        ({"input_schema": {"description": "x" * 300_000}}, "256 KiB"),
    ],
)
def test_refusal_names_the_tool_and_the_cause(overrides, message):
    with pytest.raises(ConfigError, match=f"Tool 'pay' .*{message}"):
        raw(**overrides)


@pytest.mark.parametrize("name", ["", "a b", "a*", "é", "a\n", "a" * 129, 5])
def test_bad_name(name):
    with pytest.raises(ConfigError, match="a name is"):
        raw(name=name)


def test_name_need_not_be_portable():
    assert raw(name="9/git:repo.list-all").definition.name == "9/git:repo.list-all"


@pytest.mark.parametrize(
    "schema",
    [
        {},
        {"oneOf": [{"type": "object", "required": ["a"]}, {"type": "object", "required": ["b"]}]},
        {"type": "object", "properties": {"child": {"$ref": "#", "description": "Nested"}}},
        {"$schema": "http://json-schema.org/draft-07/schema#", "type": "object"},
    ],
)
def test_unusual_object_schema_is_published_as_given(schema):
    assert raw(input_schema=schema).definition.input_schema == schema


def test_outside_reference_is_not_fetched(tmp_path):
    target = tmp_path / "schema.json"
    target.write_text(json.dumps({"type": "object"}))

    with pytest.raises(ConfigError, match="Nothing is ever fetched"):
        raw(input_schema={"$ref": target.as_uri()})


def test_rule_sees_defaults_and_cannot_change_the_arguments():
    seen = []

    def rule(arguments):
        seen.append(arguments["amount"])
        arguments["to"].clear()
        return arguments["amount"] > 100

    def pay(to: list[str], amount: int = 500): ...

    schema = {"properties": {"amount": {"default": 500}, "to": True}}
    arguments = {"to": ["ann"]}
    for gated in tool(pay, approval=rule), raw(input_schema=schema, approval=rule):
        assert gated.needs_approval(arguments)
        assert not gated.needs_approval({"to": [], "amount": 5})

    assert seen == [500, 5, 500, 5]
    assert arguments == {"to": ["ann"]}


def test_rule_that_raises_asks_for_approval(caplog):
    assert raw(approval=lambda arguments: arguments["missing"]).needs_approval({})
    assert "approval rule of pay failed" in caplog.text
