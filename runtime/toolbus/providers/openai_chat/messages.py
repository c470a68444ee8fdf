"""A transcript as Chat Completions messages."""

import json

from toolbus.providers.attachments import as_text, data_url, left_out
from toolbus.providers.base import Prompt
from toolbus.providers.history import sendable, status_flag
from toolbus.providers.openai_chat.dialect import Dialect
from toolbus.providers.replies import json_text
from toolbus.wire.base import JsonObject
from toolbus.wire.transcript import Attachment, Bundle, Reply, UserMessage

# These describe an answer, and strict servers refuse them in a request.
_ANSWER_ONLY = {"annotations", "channel", "executed_tools", "index"}


def build_messages(prompt: Prompt, dialect: Dialect) -> list[JsonObject]:
    messages: list[JsonObject] = []
    for entry in sendable(prompt, dialect.valid_id):
        match entry:
            case UserMessage():
                added = [_user(entry, dialect)]
            case Reply():
                added = _assistant(entry, dialect)
            case Bundle():
                added = _results(entry, dialect)
        for message in added:
            after_results = bool(messages) and messages[-1]["role"] == "tool"
            if after_results and message["role"] == "user" and dialect.has_mistral_model:
                # Mistral's models refuse a user message straight after a result.
                messages.append({"role": "assistant", "content": "(results received)"})
            messages.append(message)
    return messages


def _user(entry: UserMessage, dialect: Dialect) -> JsonObject:
    if not entry.attachments:
        return {"role": "user", "content": entry.text}
    parts = [_part(attachment, dialect) for attachment in entry.attachments]
    return {"role": "user", "content": [*parts, _text(entry.text)]}


def _assistant(reply: Reply, dialect: Dialect) -> list[JsonObject]:
    if not reply.calls and not reply.text.strip():
        return []
    message = _accepted(json.loads(reply.raw)) if reply.raw else _rebuilt(reply)
    # A refusal has no content of its own, and a message without calls needs some.
    message["content"] = message.get("content") or reply.text
    given = message.pop("tool_calls", ())
    if reply.calls:
        message["tool_calls"] = [
            _addressed(_accepted(raw), dialect.call_id(call.provider_id), call.name)
            for raw, call in zip(given, reply.calls, strict=True)
        ]
        if not message["content"] and dialect.has_openai_model:
            message["content"] = None
        if dialect.needs_reasoning_on_calls:
            message.setdefault("reasoning_content", "")
    return [message]


def _accepted(fields: JsonObject) -> JsonObject:
    return {k: value for k, value in fields.items() if value is not None and k not in _ANSWER_ONLY}


def _addressed(call: JsonObject, call_id: str, name: str) -> JsonObject:
    return call | {"id": call_id, call["type"]: call[call["type"]] | {"name": name}}


def _rebuilt(reply: Reply) -> JsonObject:
    functions = [{"name": c.name, "arguments": json_text(c.arguments)} for c in reply.calls]
    calls = [{"type": "function", "function": function} for function in functions]
    return {"role": "assistant", "content": reply.text, "tool_calls": calls}


def _results(bundle: Bundle, dialect: Dialect) -> list[JsonObject]:
    """A tool message holds only text, so attachments follow in one user message."""
    messages, attached = [], []
    for result in bundle.results:
        call_id = dialect.call_id(result.call)
        content = status_flag(result) + result.content
        messages.append({"role": "tool", "tool_call_id": call_id, "content": content})
        if result.attachments:
            attached.append(_text(f"[Attached to the result of call {call_id}]"))
            attached += [_part(attachment, dialect) for attachment in result.attachments]
    return [*messages, {"role": "user", "content": attached}] if attached else [*messages]


def _part(attachment: Attachment, dialect: Dialect) -> JsonObject:
    if attachment.media_type == "text/plain":
        return _text(as_text(attachment))
    url = data_url(attachment)
    if attachment.is_image and dialect.takes_images:
        return {"type": "image_url", "image_url": {"url": url}}
    if not attachment.is_image and dialect.takes_documents:
        file = {"filename": attachment.name or "document.pdf", "file_data": url}
        return {"type": "file", "file": file}
    return _text(left_out(attachment))


def _text(text: str) -> JsonObject:
    return {"type": "text", "text": text}
