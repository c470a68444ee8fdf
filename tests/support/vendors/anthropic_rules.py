"""What the Messages API demands of a request."""

from tests.support.vendors.rules import is_forged, matches, require
from tests.support.vendors.script import Result, Seen

NAME = r"[a-zA-Z0-9_-]{1,128}"
ID = r"[a-zA-Z0-9_-]+"


def read_request(body: dict) -> Seen:
    require(body.get("model"), "model: Field required")
    require(body.get("max_tokens", 0) >= 1, "max_tokens: Field required")
    require(body.get("messages"), "messages: at least one message is required")
    if system := body.get("system"):
        _check_content(_blocks(system), "system")
    seen = Seen(body, body["model"], _tool_names(body.get("tools", [])))
    used_ids: set[str] = set()
    open_calls: dict[str, dict] = {}
    for index, message in enumerate(body["messages"]):
        where, role = f"messages.{index}", message["role"]
        require(role in ("user", "assistant", "system"), f"{where}.role: Unexpected role")
        require(message["content"], f"{where}: all messages must have non-empty content")
        blocks = _blocks(message["content"])
        _check_content(blocks, where)
        if results := _results(blocks if role == "user" else [], open_calls, where):
            seen.add_bundle(results)
        open_calls = {}
        if role == "assistant":
            open_calls = _calls(blocks, used_ids, where)
            seen.turn += 1
        elif role == "user":
            for text in _texts(blocks):
                seen.add_user_text(text)
    _results([], open_calls, f"messages.{len(body['messages'])}")
    return seen


def _tool_names(tools: list[dict]) -> list[str]:
    for index, tool in enumerate(tools):
        if tool.get("type", "custom") != "custom":
            continue
        where, schema = f"tools.{index}.custom", tool["input_schema"]
        require(matches(NAME, tool["name"]), f"{where}.name: String should match pattern {NAME}")
        require(
            not schema.keys() & {"oneOf", "allOf", "anyOf"},
            f"{where}.input_schema: does not support oneOf, allOf, or anyOf at the top level",
        )
        require(schema.get("type") == "object", f"{where}.input_schema.type: should be 'object'")
    names = [tool["name"] for tool in tools]
    require(len(set(names)) == len(names), "tools: Tool names must be unique.")
    return names


def _blocks(content: str | list[dict]) -> list[dict]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _texts(blocks: list[dict]) -> list[str]:
    return [block["text"] for block in blocks if block["type"] == "text"]


def _check_content(blocks: list[dict], where: str) -> None:
    for block in blocks:
        _check_block(block, where)
    require(
        any(block["type"] != "text" or block["text"].strip() for block in blocks),
        f"{where}: text content blocks must contain non-whitespace text",
    )


def _check_block(block: dict, where: str) -> None:
    match block["type"]:
        case "text":
            require(block["text"], f"{where}: text content blocks must be non-empty")
        case "thinking":
            signature = block.get("signature")
            require(
                signature and not is_forged(signature, block["thinking"]),
                f"{where}: Invalid `signature` in `thinking` block",
            )
        case "tool_use":
            require(matches(ID, block["id"]), f"{where}.tool_use.id: should match pattern {ID}")
            require(matches(NAME, block["name"]), f"{where}.tool_use.name: should match {NAME}")
            require(isinstance(block["input"], dict), f"{where}.tool_use.input: not a dictionary")
        case "tool_result":
            require(
                block.get("content") or not block.get("is_error"),
                f"{where}.tool_result: content cannot be empty if `is_error` is true",
            )


def _calls(blocks: list[dict], used_ids: set[str], where: str) -> dict[str, dict]:
    require(blocks[-1]["type"] != "thinking", f"{where}: The final block cannot be `thinking`.")
    calls = {}
    for block in blocks:
        if block["type"] == "tool_use":
            require(block["id"] not in used_ids, f"{where}: `tool_use` ids must be unique")
            used_ids.add(block["id"])
            calls[block["id"]] = block
    return calls


def _results(blocks: list[dict], calls: dict[str, dict], where: str) -> list[Result]:
    answers = [block for block in blocks if block["type"] == "tool_result"]
    unanswered, results = dict(calls), []
    for answer in answers:
        call_id = answer["tool_use_id"]
        call = unanswered.pop(call_id, None)
        require(call, f"{where}: unexpected `tool_use_id` found in `tool_result` blocks: {call_id}")
        content = "".join(_texts(_blocks(answer.get("content", ""))))
        results.append(Result(call["name"], call["input"], content, bool(answer.get("is_error"))))
    require(
        not unanswered,
        f"{where}: `tool_use` ids were found without `tool_result` blocks immediately after: "
        + ", ".join(unanswered),
    )
    require(blocks[: len(answers)] == answers, f"{where}: `tool_result` blocks must come first")
    return results
