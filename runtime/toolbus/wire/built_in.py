"""What a model is told about the tools that come with toolbus."""

from toolbus.wire.base import JsonObject
from toolbus.wire.tools import ToolDefinition

RUN_CODE = "run_code"


def _taking(required: list[str], **properties: JsonObject) -> JsonObject:
    return {
        "type": "object",
        "properties": properties,
        "required": required,
        "additionalProperties": False,
    }


def _text(description: str) -> JsonObject:
    return {"type": "string", "description": description}


AGENT_INPUT = _taking(
    ["input"], input=_text("The whole task. The agent sees nothing else of this conversation.")
)

READ_RESULT = ToolDefinition(
    name="read_result",
    description=(
        "Read a stored result, when a tool gave only its start and a reference. Returns one page, "
        "or with `search` the places where a text occurs."
    ),
    input_schema=_taking(
        ["reference"],
        reference=_text("As given with the result."),
        offset={"type": "integer", "minimum": 0, "description": "The byte to start at."},
        search=_text("A literal text to look for, from the offset on.") | {"maxLength": 200},
    ),
)

SEARCH_TOOLS = ToolDefinition(
    name="search_tools",
    description=(
        "Find further tools. Use it whenever those that you see cannot do the task. "
        "Returns the best five, which you can then call."
    ),
    input_schema=_taking(["query"], query=_text("What you want to do, in a few English words.")),
)

CALL_TOOL = ToolDefinition(
    name="call_tool",
    description="Call a tool that search_tools found, and get its result.",
    input_schema=_taking(
        ["name", "arguments"],
        name=_text("The tool's name."),
        arguments={"type": "object", "description": "As the tool's input schema describes them."},
    ),
)
