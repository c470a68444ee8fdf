"""A transcript, made fit to send back to any provider."""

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
    """The transcript, with nothing in it that the provider would refuse or could not read.

    Every call has a portable name and an id that is valid and unique, and its result's `call` is
    that id. `raw` is left only on the provider's own replies. Later turns do not change an
    entry, so each request starts with the one before, and caches hold.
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
                calls = tuple(_addressed(entry.calls, valid_id, taken))
                raw = entry.raw if (_provider_of(entry.model), entry.base_url) == origin else ""
                yield entry.model_copy(update={"calls": calls, "raw": raw})
                # Only the provider that paused a turn can resume it. Others must be spoken to.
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
    """The parts of a sendable reply as the provider gave them, under its calls' ids and names."""
    parts: list[JsonObject] = json.loads(reply.raw)
    call_parts = (part for part in parts if part["type"] == call_type)
    for part, call in zip(call_parts, reply.calls, strict=True):
        part.update({id_field: call.provider_id, "name": call.name})
    return parts


def status_flag(result: CallOutput) -> str:
    """Goes before a result, where the API has no field that says how the call ended."""
    return "" if result.status == "ok" else f"[call status: {result.status}]\n"


def _provider_of(model: str) -> str:
    return model.partition(":")[0]


def _addressed(
    calls: Iterable[ModelCall], valid_id: re.Pattern[str], taken: set[str]
) -> Iterator[ModelCall]:
    for call in calls:
        call_id = call.provider_id
        if call_id in taken or not valid_id.fullmatch(call_id):
            spares = (f"call_{number}" for number in count(len(taken)))
            call_id = next(spare for spare in spares if spare not in taken)
        taken.add(call_id)
        yield call.model_copy(update={"provider_id": call_id, "name": portable_name(call.name)})
