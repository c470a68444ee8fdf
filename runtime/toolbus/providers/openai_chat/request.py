"""A transcript as Chat Completions messages."""

import hashlib
import json
import re
from dataclasses import dataclass
from urllib.parse import urlsplit

from toolbus.providers.base import Prompt
from toolbus.providers.history import sendable, status_flag
from toolbus.providers.replies import json_text
from toolbus.providers.requests import as_text, data_url, left_out, with_options, with_output_schema
from toolbus.providers.schemas import lower_schema
from toolbus.providers.strict import openai_strict
from toolbus.wire.base import JsonObject
from toolbus.wire.ids import portable_name
from toolbus.wire.tools import ToolDefinition
from toolbus.wire.transcript import Attachment, Bundle, Reply, UserMessage

_OPENAI_MODEL = re.compile(r"(^|/)(ft:)?(gpt-\d|o\d|chatgpt)")
_MISTRAL_MODEL = re.compile(r"(mi[sx]|minis|magis|codes|devs|pix)tral")
_MISTRAL_ID = re.compile(r"[A-Za-z0-9]{9}")


@dataclass(frozen=True, slots=True)
class Dialect:
    host: str
    model: str
    """In lower case."""

    @classmethod
    def of(cls, url: str, model: str) -> "Dialect":
        return cls(urlsplit(url).hostname or "", model.lower())

    def is_at(self, domain: str) -> bool:
        return f".{self.host}".endswith(f".{domain}")

    @property
    def is_openai(self) -> bool:
        return self.is_at("api.openai.com")

    @property
    def has_openai_model(self) -> bool:
        """Also behind a gateway, which passes the model's own rules on."""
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
    dialect = Dialect.of(url, prompt.model_name)
    body: JsonObject = {"model": prompt.model_name, "stream": prompt.stream}
    # Mistral refuses the field, and reports usage unasked.
    if prompt.stream and not dialect.is_at("mistral.ai"):
        body["stream_options"] = {"include_usage": True}
    if prompt.max_output_tokens:
        limit = "max_completion_tokens" if dialect.has_openai_model else "max_tokens"
        body[limit] = prompt.max_output_tokens
    body |= _caching(prompt, dialect) | _tool_fields(prompt, dialect)
    instructions = prompt.prefix.instructions
    if prompt.output_schema is not None:
        body |= _format(prompt.output_schema, dialect, has_tools="tools" in body)
        if not dialect.has_openai_model:
            # Other servers may turn the schema into a grammar, and never show it to the model.
            instructions = with_output_schema(instructions, prompt.output_schema)
    system = [{"role": "system", "content": instructions}] if instructions.strip() else []
    body["messages"] = system + build_messages(prompt, dialect)
    return with_options(body, prompt.model.options)


def _caching(prompt: Prompt, dialect: Dialect) -> JsonObject:
    """Elsewhere caching is automatic, and an unknown field may be refused."""
    if dialect.is_openai:
        return {"prompt_cache_key": hashlib.sha256(prompt.prefix.agent.encode()).hexdigest()[:32]}
    if dialect.is_at("openrouter.ai") and dialect.model.startswith("anthropic/"):
        return {"cache_control": {"type": "ephemeral"}}
    return {}


def _tool_fields(prompt: Prompt, dialect: Dialect) -> JsonObject:
    replaced = {_name_of(tool) for tool in prompt.model.tools}
    ours = [tool for tool in prompt.prefix.tools if portable_name(tool.name) not in replaced]
    tools = [*(_tool(tool, strict=prompt.strict) for tool in ours), *prompt.model.tools]
    if not tools:
        return {}
    fields: JsonObject = {"tools": tools} | _choice(prompt, tools, dialect)
    return fields if prompt.parallel_calls else fields | {"parallel_tool_calls": False}


def _choice(prompt: Prompt, tools: list[JsonObject], dialect: Dialect) -> JsonObject:
    mode, among = prompt.tool_choice.mode, prompt.tool_choice.among
    if mode == "none" or among == ():
        return {"tool_choice": "none"}
    plain = {} if mode == "auto" else {"tool_choice": mode}
    if among is None:
        return plain
    names = {portable_name(name) for name in among}
    allowed = [tool for tool in tools if _name_of(tool) in names]
    if not dialect.is_openai:
        # Costs a cache miss, but other servers refuse or silently ignore a choice by name.
        return {"tools": allowed} | plain
    named = [{"type": tool["type"], tool["type"]: {"name": _name_of(tool)}} for tool in allowed]
    if mode == "required" and len(named) == 1:
        return {"tool_choice": named[0]}
    subset = {"mode": mode, "tools": named}
    return {"tool_choice": {"type": "allowed_tools", "allowed_tools": subset}}


def _name_of(tool: JsonObject) -> object:
    return (tool.get("function") or tool.get("custom") or tool).get("name")


def _tool(tool: ToolDefinition, *, strict: bool) -> JsonObject:
    function: JsonObject = {"name": portable_name(tool.name), "description": tool.description}
    if strict and (schema := openai_strict(tool.input_schema)):
        function |= {"parameters": schema, "strict": True}
    else:
        function["parameters"] = lower_schema(tool.input_schema)
    return {"type": "function", "function": function}


def _format(schema: JsonObject, dialect: Dialect, *, has_tools: bool) -> JsonObject:
    if has_tools and not dialect.has_openai_model:
        # Other servers refuse the pair, or enforce the format so that no tool can be called.
        return {}
    if dialect.is_at("deepseek.com"):
        return {"response_format": {"type": "json_object"}}
    strict = openai_strict(schema)
    wanted = {"name": "answer", "schema": strict or lower_schema(schema), "strict": bool(strict)}
    return {"response_format": {"type": "json_schema", "json_schema": wanted}}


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
