"""Prepares a transcript so that any provider accepts it, whichever one wrote its replies."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import count, zip_longest

from toolbus.providers.base import Prompt
from toolbus.wire.base import JsonObject
from toolbus.wire.ids import portable_name
from toolbus.wire.transcript import Bundle, CallOutput, Entry, ModelCall, Reply, UserMessage

EMPTY_MESSAGE = "(empty message)"
ONLY_ATTACHMENTS = "(see attached)"
CONTINUE = "Continue."


def sendable(prompt: Prompt, valid_id: re.Pattern[str]) -> Iterator[Entry]:
    """Yield the transcript's entries, without anything that the provider would refuse.

    Every call gets a portable name and a valid, unique id, which its result's `call` repeats. `raw`
    is kept only on this provider's own replies. Later turns never change an entry, so each request
    starts with the previous one, and the provider's prompt cache stays valid.
    """
    origin = (prompt.model.provider, prompt.model.base_url)
    taken: set[str] = set()
    calls: tuple[ModelCall, ...] = ()
    for entry, following in zip_longest(prompt.transcript, prompt.transcript[1:]):
        match entry:
            case UserMessage():
                filler = ONLY_ATTACHMENTS if entry.attachments else EMPTY_MESSAGE
                yield entry if entry.text.strip() else entry.model_copy(update={"text": filler})
            case Reply():
                calls = tuple(_with_valid_ids_and_names(entry.calls, valid_id, taken))
                raw = entry.raw if (entry.model.partition(":")[0], entry.base_url) == origin else ""
                yield entry.model_copy(update={"calls": calls, "raw": raw})
                # Only the provider that paused a turn can resume it. Others need a user message.
                paused = not isinstance(following, UserMessage | Bundle)
                if paused and not raw and entry.text.strip():
                    yield UserMessage(text=CONTINUE)
            case Bundle():
                yield Bundle(
                    results=tuple(
                        result.model_copy(update={"call": call.provider_id})
                        for call, result in zip(calls, entry.results, strict=True)
                    )
                )


def replayed(reply: Reply, call_type: str, id_field: str) -> list[JsonObject]:
    """Return the raw parts of a reply from `sendable`, with its calls' new ids and names."""
    parts: list[JsonObject] = json.loads(reply.raw)
    call_parts = (part for part in parts if part["type"] == call_type)
    for part, call in zip(call_parts, reply.calls, strict=True):
        part.update({id_field: call.provider_id, "name": call.name})
    return parts


def status_flag(result: CallOutput) -> str:
    """Return a line to put before a failed result, for APIs that have no field for its status."""
    return "" if result.status == "ok" else f"[call status: {result.status}]\n"


def _with_valid_ids_and_names(
    calls: Iterable[ModelCall], valid_id: re.Pattern[str], taken: set[str]
) -> Iterator[ModelCall]:
    for call in calls:
        call_id = call.provider_id
        if call_id in taken or not valid_id.fullmatch(call_id):
            spares = (f"call_{number}" for number in count(len(taken)))
            call_id = next(spare for spare in spares if spare not in taken)
        taken.add(call_id)
        yield call.model_copy(update={"provider_id": call_id, "name": portable_name(call.name)})
