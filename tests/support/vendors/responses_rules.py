"""What the Responses API demands of a request.

Servers that copy the API differ from OpenAI's, and the stricter view is taken: results come
straight after their calls, ids do not repeat, arguments are JSON, and no message is empty.
"""

import json
import re
from itertools import groupby

from tests.support.vendors.rules import Rejected, is_forged, matches, require
from tests.support.vendors.script import Result, Seen

NAME = r"[a-zA-Z0-9_-]{1,64}"
FAILURE_FLAG = re.compile(r"\A\[call status: (error|timeout|denied|cancelled|unknown)\]\n")


def read_request(body: dict) -> Seen:
    require(body.get("model"), "Missing required parameter: 'model'.")
    require(body.get("input"), "Missing required parameter: 'input'.")
    require(body.get("max_output_tokens", 16) >= 16, "Invalid 'max_output_tokens': below 16.")
    tools = [tool for tool in body.get("tools", []) if tool["type"] == "function"]
    for tool in tools:
        _check_tool(tool)
    seen = Seen(body, body["model"], [tool["name"] for tool in tools])
    items = body["input"]
    if isinstance(items, str):
        items = [{"role": "user", "content": items}]
    used_ids: set[str] = set()
    open_calls: dict[str, dict] = {}
    for author, group in groupby(items, _author):
        run = list(group)
        for item in run:
            _check_item(item, stored=body.get("store", True))
        if results := _results(run if author == "tool" else [], open_calls):
            seen.add_bundle(results)
        open_calls = {}
        if author == "assistant":
            open_calls = _calls(run, used_ids)
            seen.turn += 1
        elif author == "user":
            for item in run:
                seen.add_user_text(_text(item["content"]))
    _results([], open_calls)
    return seen


def _author(item: dict) -> str:
    return "tool" if item.get("type") == "function_call_output" else item.get("role", "assistant")


def _text(content: str | list[dict]) -> str:
    if isinstance(content, str):
        return content
    return "".join(part.get("text") or part.get("refusal", "") for part in content)


def _check_tool(tool: dict) -> None:
    require(matches(NAME, tool["name"]), f"Invalid 'tools.name': expected to match {NAME}.")
    schema, invalid = tool["parameters"], f"Invalid schema for function '{tool['name']}'"
    require(
        schema.get("type") == "object"
        and not schema.keys() & {"oneOf", "anyOf", "allOf", "enum", "not"},
        f"{invalid}: must have type 'object' and no oneOf/anyOf/allOf/enum/not at the top level.",
    )
    require("properties" in schema, f"{invalid}: object schema missing properties.")
    for name, inner in schema["properties"].items():
        is_array = isinstance(inner, dict) and inner.get("type") == "array"
        require(not is_array or "items" in inner, f"{invalid}: array '{name}' missing items.")


def _check_item(item: dict, *, stored: bool) -> None:
    match item.get("type", "message"):
        case "message":
            require(_text(item["content"]), "Invalid 'input.content': empty message.")
        case "reasoning":
            sealed, name = item.get("encrypted_content"), item.get("id", "")
            require(
                sealed or item.get("content") or stored,
                f"Item with id '{name}' not found. Items are not persisted when `store` is false.",
                404,
            )
            require(not is_forged(sealed or "", name), "The encrypted content is not valid.")
        case "function_call":
            require(matches(".{1,64}", item["call_id"]), "Invalid 'input.call_id': 1 to 64 long.")
            require(matches(NAME, item["name"]), f"Invalid 'input.name': expected to match {NAME}.")
            try:
                require(isinstance(json.loads(item["arguments"]), dict), "Invalid 'arguments'.")
            except ValueError:
                raise Rejected("Invalid 'input.arguments': not valid JSON.") from None


def _calls(items: list[dict], used_ids: set[str]) -> dict[str, dict]:
    require(
        items[-1].get("type") != "reasoning",
        "An item of type 'reasoning' was provided without its required following item.",
    )
    calls = {}
    for item in items:
        if item.get("type") == "function_call":
            require(item["call_id"] not in used_ids, f"Duplicate call_id {item['call_id']}.")
            used_ids.add(item["call_id"])
            calls[item["call_id"]] = item
    return calls


def _results(outputs: list[dict], calls: dict[str, dict]) -> list[Result]:
    unanswered, results = dict(calls), []
    for output in outputs:
        call = unanswered.pop(output["call_id"], None)
        require(call, f"No tool call found for function call output {output['call_id']}.")
        content, flags = FAILURE_FLAG.subn("", _text(output["output"]))
        results.append(Result(call["name"], json.loads(call["arguments"]), content, flags > 0))
    require(not unanswered, f"No tool output found for function call {', '.join(unanswered)}.")
    return results
