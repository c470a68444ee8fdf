"""A transcript as Gemini's contents."""

import json
import re

from toolbus.providers.attachments import as_text, left_out
from toolbus.providers.base import Prompt
from toolbus.providers.gemini.models import is_early
from toolbus.providers.history import sendable, status_flag
from toolbus.wire.base import JsonObject
from toolbus.wire.transcript import Attachment, Bundle, Reply, UserMessage

_VALID_ID = re.compile(r"\S+")
_PLACEHOLDER_SIGNATURE = "skip_thought_signature_validator"


def build_contents(prompt: Prompt) -> list[JsonObject]:
    turns: list[tuple[str, list[JsonObject]]] = []
    calls: list[JsonObject] = []
    for entry in sendable(prompt, _VALID_ID):
        match entry:
            case UserMessage():
                turns.append(("user", [*map(_media, entry.attachments), {"text": entry.text}]))
            case Reply():
                parts = _model_parts(entry, prompt.model.name)
                calls = [part["functionCall"] for part in parts if "functionCall" in part]
                turns.append(("model", parts))
            case Bundle():
                results, attached = _results(entry, calls, early=is_early(prompt.model_name))
                turns += [("user", results), ("user", attached)]
    return [{"role": role, "parts": parts} for role, parts in turns if parts]


def _model_parts(reply: Reply, model: str) -> list[JsonObject]:
    parts: list[JsonObject] = json.loads(reply.raw) if reply.raw else _rebuilt(reply)
    if all("text" in part for part in parts) and not reply.text.strip():
        return []
    calling = [part for part in parts if "functionCall" in part]
    for part, call in zip(calling, reply.calls, strict=True):
        part["functionCall"]["name"] = call.name
        # A model that gives no ids matches results by their order.
        if "id" in part["functionCall"]:
            part["functionCall"]["id"] = call.provider_id
    if calling and (not reply.raw or reply.model != model):
        # The first call of a turn must be signed, and only this model's own is sure to be.
        calling[0].setdefault("thoughtSignature", _PLACEHOLDER_SIGNATURE)
    return parts


def _rebuilt(reply: Reply) -> list[JsonObject]:
    said: list[JsonObject] = [{"text": reply.text}] if reply.text.strip() else []
    return said + [
        {"functionCall": {"id": call.provider_id, "name": call.name, "args": call.arguments}}
        for call in reply.calls
    ]


def _results(
    bundle: Bundle, calls: list[JsonObject], *, early: bool
) -> tuple[list[JsonObject], list[JsonObject]]:
    """The responses, and the attachments that cannot go inside them."""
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
