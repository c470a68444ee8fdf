"""Tools and schemas as a Responses request holds them."""

from toolbus.providers.schemas import lower_schema
from toolbus.providers.strict import openai_strict
from toolbus.wire.base import JsonObject
from toolbus.wire.ids import portable_name
from toolbus.wire.tools import ToolDefinition


def function_tool(tool: ToolDefinition, *, strict: bool) -> JsonObject:
    return {
        "type": "function",
        "name": portable_name(tool.name),
        "description": tool.description,
        **schema_field("parameters", tool.input_schema, strict=strict),
    }


def schema_field(field: str, schema: JsonObject, *, strict: bool) -> JsonObject:
    lowered = openai_strict(schema) if strict else None
    # Left out, `strict` means true, under which a model fills in every optional argument.
    return {field: lowered or lower_schema(schema), "strict": lowered is not None}
