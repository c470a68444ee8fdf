"""Builds the body of a Chat Completions request, in the form that the given server accepts."""

import hashlib
import json
import re
from dataclasses import dataclass
from urllib.parse import urlsplit

from toolbus.providers.base import Prompt
from toolbus.providers.replies import json_text
from toolbus.providers.requests import (
    as_text,
    data_url,
    left_out,
    sendable,
    status_flag,
    with_options,
    with_output_schema,
)
from toolbus.providers.schemas import lower_schema
from toolbus.providers.strict.dialects import openai_strict
from toolbus.wire.base import JsonObject
from toolbus.wire.derived import kept_with_value
from toolbus.wire.ids import portable_name
from toolbus.wire.tools import ToolDefinition
from toolbus.wire.transcript import Attachment, Bundle, Reply, UserMessage

_OPENAI_MODEL = re.compile(r"(^|/)(ft:)?(gpt-\d|o\d|chatgpt)")
_MISTRAL_MODEL = re.compile(r"(mi[sx]|minis|magis|codes|devs|pix)tral")
_MISTRAL_ID = re.compile(r"[A-Za-z0-9]{9}")

# These fields describe a response, and strict servers refuse them in a request.
_RESPONSE_ONLY = {"annotations", "channel", "executed_tools", "index"}


@dataclass(frozen=True, slots=True)
class ChatServer:
    """Knows how servers differ. An unknown server gets only what nearly all of them accept."""

    host: str
    model: str
    """The model's name, in lower case."""

    def is_at(self, domain: str) -> bool:
        return f".{self.host}".endswith(f".{domain}")

    @property
    def is_openai(self) -> bool:
        return self.is_at("api.openai.com")

    @property
    def has_openai_model(self) -> bool:
        """Whether the model is OpenAI's, even behind a gateway, where its rules still apply."""
        hosted = self.is_openai or self.is_at("openai.azure.com")
        return hosted or bool(_OPENAI_MODEL.search(self.model))

    @property
    def has_mistral_model(self) -> bool:
        return self.is_at("mistral.ai") or bool(_MISTRAL_MODEL.search(self.model))

    @property
    def needs_reasoning_on_calls(self) -> bool:
        # Other hosts of DeepSeek's models refuse the field that its own API demands.
        return self.is_at("deepseek.com")

    @property
    def takes_images(self) -> bool:
        return not self.is_at("deepseek.com")

    @property
    def takes_documents(self) -> bool:
        return self.has_openai_model or self.is_at("openrouter.ai")

    @property
    def valid_id(self) -> re.Pattern[str]:
        return re.compile(r"\S{1,40}" if self.has_openai_model else r"\S+")

    def call_id(self, given: str) -> str:
        if not self.has_mistral_model or _MISTRAL_ID.fullmatch(given):
            return given
        return hashlib.sha256(given.encode()).hexdigest()[:9]


def build_request(prompt: Prompt, url: str) -> JsonObject:
    server = ChatServer(urlsplit(url).hostname or "", prompt.model_name.lower())
    body: JsonObject = {"model": prompt.model_name, "stream": prompt.stream}
    # Mistral refuses the field, and reports usage unasked.
    if prompt.stream and not server.is_at("mistral.ai"):
        body["stream_options"] = {"include_usage": True}
    if prompt.max_output_tokens:
        limit = "max_completion_tokens" if server.has_openai_model else "max_tokens"
        body[limit] = prompt.max_output_tokens
    body |= _caching(prompt, server) | _tool_fields(prompt, server)
    instructions = prompt.prefix.all_instructions
    if prompt.output_schema is not None:
        body |= _format(prompt.output_schema, server, has_tools="tools" in body)
        if not server.has_openai_model:
            # Other servers may turn the schema into a grammar, and never show it to the model.
            instructions = with_output_schema(instructions, prompt.output_schema)
    system = [{"role": "system", "content": instructions}] if instructions.strip() else []
    body["messages"] = system + build_messages(prompt, server)
    return with_options(body, prompt.model.options)


def _caching(prompt: Prompt, server: ChatServer) -> JsonObject:
    """Return the caching fields. Other servers cache unasked, and may refuse unknown fields."""
    if server.is_openai:
        return {"prompt_cache_key": hashlib.sha256(prompt.prefix.agent.encode()).hexdigest()[:32]}
    if server.is_at("openrouter.ai") and server.model.startswith("anthropic/"):
        return {"cache_control": {"type": "ephemeral"}}
    return {}


def _tool_fields(prompt: Prompt, server: ChatServer) -> JsonObject:
    replaced = {_name_of(tool) for tool in prompt.model.tools}
    ours = [tool for tool in prompt.prefix.tools if portable_name(tool.name) not in replaced]
    tools = [*(_tool(tool, strict=prompt.strict) for tool in ours), *prompt.model.tools]
    if not tools:
        return {}
    fields: JsonObject = {"tools": tools} | _choice(prompt, tools, server)
    return fields if prompt.parallel_calls else fields | {"parallel_tool_calls": False}


def _choice(prompt: Prompt, tools: list[JsonObject], server: ChatServer) -> JsonObject:
    mode, among = prompt.tool_choice.mode, prompt.tool_choice.among
    if mode == "none" or among == ():
        return {"tool_choice": "none"}
    plain = {} if mode == "auto" else {"tool_choice": mode}
    if among is None:
        return plain
    names = {portable_name(name) for name in among}
    allowed = [tool for tool in tools if _name_of(tool) in names]
    if not server.is_openai:
        # Costs a cache miss, but other servers refuse or silently ignore a choice by name.
        return {"tools": allowed} | plain
    named = [{"type": tool["type"], tool["type"]: {"name": _name_of(tool)}} for tool in allowed]
    if mode == "required" and len(named) == 1:
        return {"tool_choice": named[0]}
    subset = {"mode": mode, "tools": named}
    return {"tool_choice": {"type": "allowed_tools", "allowed_tools": subset}}


def _name_of(tool: JsonObject) -> object:
    return (tool.get("function") or tool.get("custom") or tool).get("name")


@kept_with_value
def _tool(tool: ToolDefinition, *, strict: bool) -> JsonObject:
    function: JsonObject = {"name": portable_name(tool.name), "description": tool.description}
    if strict and (schema := openai_strict(tool.input_schema)):
        function |= {"parameters": schema, "strict": True}
    else:
        function["parameters"] = lower_schema(tool.input_schema)
    return {"type": "function", "function": function}


def _format(schema: JsonObject, server: ChatServer, *, has_tools: bool) -> JsonObject:
    if has_tools and not server.has_openai_model:
        # Other servers refuse a format beside tools, or enforce it so that no tool can be called.
        return {}
    if server.is_at("deepseek.com"):
        return {"response_format": {"type": "json_object"}}
    strict = openai_strict(schema)
    wanted = {"name": "answer", "schema": strict or lower_schema(schema), "strict": bool(strict)}
    return {"response_format": {"type": "json_schema", "json_schema": wanted}}


def build_messages(prompt: Prompt, server: ChatServer) -> list[JsonObject]:
    messages: list[JsonObject] = []
    for entry in sendable(prompt, server.valid_id):
        match entry:
            case UserMessage():
                added = [_user(entry, server)]
            case Reply():
                added = _assistant(entry, server)
            case Bundle():
                added = _results(entry, server)
        for message in added:
            after_results = bool(messages) and messages[-1]["role"] == "tool"
            if after_results and message["role"] == "user" and server.has_mistral_model:
                # Mistral's models refuse a user message straight after a result.
                messages.append({"role": "assistant", "content": "(results received)"})
            messages.append(message)
    return messages


def _user(entry: UserMessage, server: ChatServer) -> JsonObject:
    if not entry.attachments:
        return {"role": "user", "content": entry.text}
    parts = [_part(attachment, server) for attachment in entry.attachments]
    return {"role": "user", "content": [*parts, _text(entry.text)]}


@kept_with_value
def _assistant(reply: Reply, server: ChatServer) -> list[JsonObject]:
    if not reply.calls and not reply.text.strip():
        return []
    message = _sendable_fields(json.loads(reply.raw)) if reply.raw else _message_without_raw(reply)
    # A refusal has no content of its own, and a message without calls needs some.
    message["content"] = message.get("content") or reply.text
    given = message.pop("tool_calls", ())
    if reply.calls:
        message["tool_calls"] = [
            _with_id_and_name(_sendable_fields(raw), server.call_id(call.provider_id), call.name)
            for raw, call in zip(given, reply.calls, strict=True)
        ]
        if not message["content"] and server.has_openai_model:
            message["content"] = None
        if server.needs_reasoning_on_calls:
            message.setdefault("reasoning_content", "")
    return [message]


def _sendable_fields(fields: JsonObject) -> JsonObject:
    return {
        k: value for k, value in fields.items() if value is not None and k not in _RESPONSE_ONLY
    }


def _with_id_and_name(call: JsonObject, call_id: str, name: str) -> JsonObject:
    return call | {"id": call_id, call["type"]: call[call["type"]] | {"name": name}}


def _message_without_raw(reply: Reply) -> JsonObject:
    functions = [{"name": c.name, "arguments": json_text(c.arguments)} for c in reply.calls]
    calls = [{"type": "function", "function": function} for function in functions]
    return {"role": "assistant", "content": reply.text, "tool_calls": calls}


@kept_with_value
def _results(bundle: Bundle, server: ChatServer) -> list[JsonObject]:
    """Return the tool messages. They hold only text, so attachments follow in a user message."""
    messages, attached = [], []
    for result in bundle.results:
        call_id = server.call_id(result.call)
        content = status_flag(result) + result.content
        messages.append({"role": "tool", "tool_call_id": call_id, "content": content})
        if result.attachments:
            attached.append(_text(f"[Attached to the result of call {call_id}]"))
            attached += [_part(attachment, server) for attachment in result.attachments]
    return [*messages, {"role": "user", "content": attached}] if attached else [*messages]


def _part(attachment: Attachment, server: ChatServer) -> JsonObject:
    if attachment.media_type == "text/plain":
        return _text(as_text(attachment))
    url = data_url(attachment)
    if attachment.is_image and server.takes_images:
        return {"type": "image_url", "image_url": {"url": url}}
    if not attachment.is_image and server.takes_documents:
        file = {"filename": attachment.name or "document.pdf", "file_data": url}
        return {"type": "file", "file": file}
    return _text(left_out(attachment))


def _text(text: str) -> JsonObject:
    return {"type": "text", "text": text}
