import copy
import json

import jsonschema_rs
import pytest

from toolbus.providers.schemas import lower_schema

TEXT, NUMBER = {"type": "string"}, {"type": "integer"}


def record(**properties):
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def test_an_acceptable_schema_keeps_its_bytes():
    schema = record(
        anyOf={"oneOf": [TEXT, NUMBER]},
        shape={"default": {"type": "array"}},
        parent={"$ref": "#", "description": "Recursive."},
    )

    assert json.dumps(lower_schema(schema)) == json.dumps(schema)


def test_alternatives_merge_and_are_described():
    by_sku, by_id = record(kind={"const": "sku"}, sku=TEXT), record(kind={"const": "id"}, id=NUMBER)

    assert lower_schema({"oneOf": [by_sku, by_id]}) == {
        "type": "object",
        "description": "Give one of these sets of properties: (kind, sku) or (kind, id).",
        "properties": {
            "kind": {"anyOf": [{"const": "sku"}, {"const": "id"}]},
            "sku": TEXT,
            "id": NUMBER,
        },
        "required": ["kind"],
    }


NODE = {"type": "object", "properties": {"n": NUMBER, "next": {"$ref": "#/$defs/a~1b"}}}
CASES = {
    "recursive root reference": (
        {"$ref": "#/$defs/a~1b", "$defs": {"a/b": NODE}},
        {"next": {"n": 1}},
        {"next": {"n": "x"}},
    ),
    "all of": (
        {"allOf": [{"properties": {"a": TEXT}, "required": ["a"]}, {"required": ["b"]}]},
        {"a": "x", "b": 1},
        {"a": "x"},
    ),
    "either key": (
        {"properties": {"a": TEXT, "b": TEXT}, "anyOf": [{"required": ["a"]}, {"required": ["b"]}]},
        {"b": "x"},
        {"b": 1},
    ),
    "nullable": ({"anyOf": [record(a=TEXT), {"type": "null"}]}, {"a": "x"}, {}),
    "pointer into an alternative": (
        {"anyOf": [record(a=TEXT), record(b={"$ref": "#/anyOf/0/properties/a"})]},
        {"b": "x"},
        {"b": 1},
    ),
    "array without items": (record(a={"type": ["array", "null"]}), {"a": [1, "x"]}, {"a": 1}),
}


@pytest.mark.parametrize(("schema", "valid", "invalid"), CASES.values(), ids=CASES)
def test_a_lowered_schema_still_tells_good_arguments_from_bad(schema, valid, invalid):
    original = copy.deepcopy(schema)

    lowered = lower_schema(schema)

    assert schema == original
    assert lowered["type"] == "object" and lowered["properties"]
    assert not lowered.keys() & {"$ref", "oneOf", "anyOf", "allOf"}
    assert jsonschema_rs.is_valid(lowered, valid) and not jsonschema_rs.is_valid(lowered, invalid)


@pytest.mark.parametrize("reference", ["#", "#/$defs/loop", "#/$defs/missing", "other.json"])
def test_a_root_reference_that_leads_nowhere_allows_any_object(reference):
    lowered = lower_schema({"$ref": reference, "$defs": {"loop": {"$ref": "#/$defs/loop"}}})

    assert (lowered["type"], lowered["properties"], "$ref" in lowered) == ("object", {}, False)
