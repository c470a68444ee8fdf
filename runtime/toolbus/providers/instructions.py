"""An output schema told in words, for a server that cannot enforce it or does not show it."""

from toolbus.providers.replies import json_text
from toolbus.wire.base import JsonObject


def with_output_schema(instructions: str, schema: JsonObject) -> str:
    return (
        f"{instructions}\n\nWhen you give your final answer, write only a JSON object, with no "
        f"code fence, that meets this JSON Schema:\n{json_text(schema)}"
    ).lstrip()
