"""What the dead-letter commands do on the bus, as rows to print."""

import base64
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from toolbus.bus import Bus, Delivery, Partition, acknowledged, read_spans
from toolbus.catalog import Deployment
from toolbus.cli.listings import Rows
from toolbus.cli.output import one_line
from toolbus.cli.process import existing_deployment
from toolbus.errors import BusUnavailable, NotFound
from toolbus.wire.base import Decoder, NewerFormat, Unreadable, encode
from toolbus.wire.inbox import Input
from toolbus.wire.topics import DEAD_LETTERS, INBOX, MODEL_REQUESTS
from toolbus.wire.work import DeadLetter

_decode: Decoder[DeadLetter] = Decoder(DeadLetter)


@dataclass(frozen=True, slots=True)
class _Found:
    letter: DeadLetter
    at: float


async def _read(bus: Bus) -> dict[str, _Found]:
    """By id, oldest first. A later record under one id says that it was replayed."""
    found: dict[str, _Found] = {}

    def take(record: Delivery) -> None:
        with suppress(Unreadable, NewerFormat):
            letter = _decode(record.value)
            if record.key not in found:
                found[record.key] = _Found(letter, record.at)
            elif letter.replayed:
                found[record.key] = _Found(letter, found[record.key].at)

    await read_spans(bus, await bus.spans(DEAD_LETTERS.name), take)
    return found


async def letter_rows(url: str, namespace: str, limit: int) -> Rows:
    async with existing_deployment(url, namespace) as deployment:
        found = await _read(deployment.bus)
    return [
        {
            "id": id,
            "time": datetime.fromtimestamp(each.at, UTC).isoformat(timespec="seconds"),
            "preview": one_line(_value(each.letter).decode(errors="replace"), 40),
            **each.letter.model_dump(exclude={"v", "kind"}),
        }
        for id, each in list(found.items())[-limit:]
    ]


async def replay(url: str, namespace: str, ids: Sequence[str] | None) -> Rows:
    async with existing_deployment(url, namespace) as deployment:
        found = await _read(deployment.bus)
        for id in ids or ():
            if id not in found:
                raise NotFound(f"There is no dead letter {id!r}. See `toolbus dead-letters list`.")
        chosen = ids or [id for id, each in found.items() if not each.letter.replayed]
        return [
            {"id": id, "outcome": await _replay(deployment, id, found[id].letter)} for id in chosen
        ]


async def _replay(deployment: Deployment, id: str, letter: DeadLetter) -> str:
    if not letter.complete:
        return "skipped: it was too large to keep whole"
    if letter.topic not in (INBOX.name, MODEL_REQUESTS.name) and not letter.topic.startswith(
        "tool."
    ):
        return "skipped: no role sets aside records of that topic, so it was forged"
    bus, value = deployment.bus, _value(letter)
    partition = Partition(letter.topic, letter.partition)
    if letter.topic == INBOX.name:
        # Being on the wrong partition may be all that was wrong with it.
        with suppress(ValueError):
            partition = deployment.partition(INBOX, Input.model_validate_json(value).id)
    try:
        await acknowledged([bus.send(partition, letter.key, value)])
    except BusUnavailable as error:
        return f"failed: {error}"
    marked = encode(letter.model_copy(update={"replayed": True}))
    await acknowledged([bus.send(Partition(DEAD_LETTERS.name, 0), id, marked)])
    return "replayed"


def _value(letter: DeadLetter) -> bytes:
    return base64.b64decode(letter.value_base64)
