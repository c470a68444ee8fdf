"""A prompt as the body of a generateContent request. Caching is implicit, and has no switch."""

from toolbus.providers.base import Prompt
from toolbus.providers.gemini.contents import build_contents
from toolbus.providers.gemini.models import is_early, is_vertex
from toolbus.providers.gemini.schemas import gemini_schema
from toolbus.providers.instructions import with_output_schema
from toolbus.providers.options import with_options
from toolbus.wire.base import JsonObject
from toolbus.wire.ids import portable_name
from toolbus.wire.tools import ToolDefinition


def build_request(prompt: Prompt, url: str) -> JsonObject:
    body = _tool_fields(prompt, url)
    instructions = prompt.prefix.instructions
    generation: JsonObject = {}
    if prompt.max_output_tokens:
        generation["maxOutputTokens"] = prompt.max_output_tokens
    if prompt.output_schema is not None:
        if "tools" in body and is_early(prompt.model_name):
            instructions = with_output_schema(instructions, prompt.output_schema)
        elif prompt.tool_choice.mode != "required":
            # A forced call is refused beside a JSON answer, and leaves no answer to shape.
            generation["responseMimeType"] = "application/json"
            generation["responseJsonSchema"] = gemini_schema(prompt.output_schema)
    if generation:
        body["generationConfig"] = generation
    if instructions.strip():
        body["systemInstruction"] = {"parts": [{"text": instructions}]}
    return with_options(body | {"contents": build_contents(prompt)}, prompt.model.options)


def _tool_fields(prompt: Prompt, url: str) -> JsonObject:
    theirs = prompt.model.tools
    replaced = {each["name"] for tool in theirs for each in tool.get("functionDeclarations", ())}
    ours = [_declaration(t) for t in prompt.prefix.tools if portable_name(t.name) not in replaced]
    tools = [{"functionDeclarations": ours}, *theirs] if ours else [*theirs]
    config: JsonObject = {}
    if ours or replaced:
        if calling := _calling(prompt):
            config["functionCallingConfig"] = calling
        mixed = any(tool.keys() - {"functionDeclarations"} for tool in theirs)
        # The Gemini API mixes its tools with functions only when asked. Vertex refuses the field.
        if mixed and not is_early(prompt.model_name) and not is_vertex(url):
            config["includeServerSideToolInvocations"] = True
    return ({"tools": tools} if tools else {}) | ({"toolConfig": config} if config else {})


def _calling(prompt: Prompt) -> JsonObject:
    mode, among = prompt.tool_choice.mode, prompt.tool_choice.among
    if mode == "none" or among == ():
        return {"mode": "NONE"}
    names = {"allowedFunctionNames": [portable_name(name) for name in among]} if among else {}
    if mode == "required":
        return {"mode": "ANY", **names}
    # VALIDATED is AUTO with calls held to their schemas, and unlike AUTO it takes a subset.
    return {"mode": "VALIDATED", **names} if among or prompt.strict else {}


def _declaration(tool: ToolDefinition) -> JsonObject:
    return {
        "name": portable_name(tool.name),
        "description": tool.description,
        "parametersJsonSchema": gemini_schema(tool.input_schema),
    }
