"""Builds the URL, body and schemas of a Gemini request. Caching is implicit, and has no switch."""

import json
import re
from typing import Any
from urllib.parse import quote, urlsplit

from toolbus.providers.base import Prompt
from toolbus.providers.requests import (
    as_text,
    left_out,
    sendable,
    status_flag,
    with_options,
    with_output_schema,
)
from toolbus.providers.schemas import lower_for_gemini, rewrite
from toolbus.wire.base import JsonObject
from toolbus.wire.derived import kept_with_value
from toolbus.wire.ids import portable_name
from toolbus.wire.schema_tree import resolve
from toolbus.wire.tools import ToolDefinition
from toolbus.wire.transcript import Attachment, Bundle, Reply, UserMessage

_VERSIONED = re.compile(r"/v\d+((alpha|beta)\d*)?(/|$)")
_BEFORE_GEMINI_3 = re.compile(r"gemini-[12]\.")

_VALID_ID = re.compile(r"\S+")
PLACEHOLDER_SIGNATURE = "skip_thought_signature_validator"


def versioned(base_url: str) -> str:
    """Add the API's version, unless the base URL names one, as Vertex AI's do."""
    base = base_url.rstrip("/")
    # v1 lacks preview models and the -latest aliases.
    return base if _VERSIONED.search(urlsplit(base).path) else f"{base}/v1beta"


def endpoint(base_url: str, model: str, *, stream: bool) -> str:
    method = "streamGenerateContent?alt=sse" if stream else "generateContent"
    return f"{versioned(base_url)}/models/{quote(model.removeprefix('models/'), safe='')}:{method}"


def is_vertex(base_url: str) -> bool:
    return "/publishers/" in urlsplit(base_url).path


def is_before_gemini_3(model: str) -> bool:
    """Whether the model is too old to mix functions with media in results or a JSON answer."""
    return bool(_BEFORE_GEMINI_3.search(model))


def build_request(prompt: Prompt, url: str) -> JsonObject:
    body = _tool_fields(prompt, url)
    instructions = prompt.prefix.all_instructions
    generation: JsonObject = {}
    if prompt.max_output_tokens:
        generation["maxOutputTokens"] = prompt.max_output_tokens
    if prompt.output_schema is not None:
        if "tools" in body and is_before_gemini_3(prompt.model_name):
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
        if calling := calling_config(prompt):
            config["functionCallingConfig"] = calling
        mixed = any(tool.keys() - {"functionDeclarations"} for tool in theirs)
        # The Gemini API mixes its tools with functions only when asked. Vertex refuses the field.
        if mixed and not is_before_gemini_3(prompt.model_name) and not is_vertex(url):
            config["includeServerSideToolInvocations"] = True
    return ({"tools": tools} if tools else {}) | ({"toolConfig": config} if config else {})


def calling_config(prompt: Prompt) -> JsonObject:
    mode, among = prompt.tool_choice.mode, prompt.tool_choice.among
    if mode == "none" or among == ():
        return {"mode": "NONE"}
    names = {"allowedFunctionNames": [portable_name(name) for name in among]} if among else {}
    if mode == "required":
        return {"mode": "ANY", **names}
    # VALIDATED is AUTO with calls held to their schemas, and unlike AUTO it takes a subset.
    return {"mode": "VALIDATED", **names} if among or prompt.strict else {}


@kept_with_value
def _declaration(tool: ToolDefinition) -> JsonObject:
    return {
        "name": portable_name(tool.name),
        "description": tool.description,
        "parametersJsonSchema": gemini_schema(tool.input_schema),
    }


def build_contents(prompt: Prompt) -> list[JsonObject]:
    turns: list[tuple[str, list[JsonObject]]] = []
    calls: list[JsonObject] = []
    early = is_before_gemini_3(prompt.model_name)
    for entry in sendable(prompt, _VALID_ID):
        match entry:
            case UserMessage():
                turns.append(("user", [*map(_media, entry.attachments), {"text": entry.text}]))
            case Reply():
                parts = _model_parts(entry, prompt.model.name)
                calls = [part["functionCall"] for part in parts if "functionCall" in part]
                turns.append(("model", parts))
            case Bundle():
                results, attached = _results(entry, calls, early=early)
                turns += [("user", results), ("user", attached)]
    return [{"role": role, "parts": parts} for role, parts in turns if parts]


@kept_with_value
def _model_parts(reply: Reply, model: str) -> list[JsonObject]:
    parts: list[JsonObject] = json.loads(reply.raw) if reply.raw else _parts_without_raw(reply)
    if all("text" in part for part in parts) and not reply.text.strip():
        return []
    calling = [part for part in parts if "functionCall" in part]
    for part, call in zip(calling, reply.calls, strict=True):
        part["functionCall"]["name"] = call.name
        # A model that gives no ids matches results by their order.
        if "id" in part["functionCall"]:
            part["functionCall"]["id"] = call.provider_id
    if calling and (not reply.raw or reply.model != model):
        # The first call of a turn must be signed, and only this model's calls are sure to be.
        calling[0].setdefault("thoughtSignature", PLACEHOLDER_SIGNATURE)
    return parts


def _parts_without_raw(reply: Reply) -> list[JsonObject]:
    said: list[JsonObject] = [{"text": reply.text}] if reply.text.strip() else []
    return said + [
        {"functionCall": {"id": call.provider_id, "name": call.name, "args": call.arguments}}
        for call in reply.calls
    ]


@kept_with_value
def _results(
    bundle: Bundle, calls: list[JsonObject], *, early: bool
) -> tuple[list[JsonObject], list[JsonObject]]:
    """Return the function responses, and the attachments that cannot go inside them."""
    responses, attached = [], []
    for number, (call, result) in enumerate(zip(calls, bundle.results, strict=True), 1):
        media = [_media(attachment) for attachment in result.attachments]
        text = "\n\n".join([result.content, *(part["text"] for part in media if "text" in part)])
        flagged = status_flag(result) + text
        response: JsonObject = {field: call[field] for field in ("id", "name") if field in call}
        response["response"] = {"output": text} if result.status == "ok" else {"error": flagged}
        blobs = [part for part in media if "inlineData" in part]
        if blobs and early:
            attached += [{"text": f"[Attached to result {number}]"}, *blobs]
        elif blobs:
            response["parts"] = blobs
        responses.append({"functionResponse": response})
    return responses, attached


def _media(attachment: Attachment) -> JsonObject:
    if attachment.media_type == "text/plain":
        return {"text": as_text(attachment)}
    if attachment.media_type == "image/gif":
        return {"text": left_out(attachment)}
    return {"inlineData": {"mimeType": attachment.media_type, "data": attachment.data}}


def gemini_schema(schema: JsonObject) -> JsonObject:
    """Lower a schema further for Gemini. The result may allow more than the original."""
    nodes: list[JsonObject] = []

    def adapt(node: JsonObject) -> JsonObject:
        node.pop("$schema", None)
        if "$ref" in node and not all(word.startswith("$") for word in node):
            # Gemini allows no keyword beside `$ref`. Wrapping it keeps the description.
            node["anyOf"] = [{"$ref": node.pop("$ref")}]
        nodes.append(node)
        return node

    root: JsonObject = rewrite(lower_for_gemini(schema), adapt)
    for node in nodes:
        if isinstance(node.get("required"), list):
            # A required property must be defined in place, and must not be part of a cycle.
            defined = node.get("properties", {})
            node["required"] = [
                name
                for name in node["required"]
                if name in defined and not _leads_to(defined[name], node, root)
            ]
    return root


def _leads_to(start: object, goal: JsonObject, root: JsonObject) -> bool:
    pending: list[Any] = [start]
    visited: set[int] = set()
    while pending:
        node = pending.pop()
        if node is goal:
            return True
        if id(node) in visited:
            continue
        visited.add(id(node))
        if isinstance(node, list):
            pending += node
        elif isinstance(node, dict):
            pending += [node[word] for word in node.keys() - {"$defs", "definitions"}]
            if isinstance(reference := node.get("$ref"), str):
                pending.append(root if reference == "#" else resolve(reference, root))
    return False
