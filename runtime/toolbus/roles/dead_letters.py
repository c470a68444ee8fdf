"""Where a record goes when nobody can read it."""

import asyncio
import base64
import logging

from toolbus.bus import Bus, Delivery, Partition
from toolbus.telemetry import metrics
from toolbus.wire.base import MIB, encode
from toolbus.wire.text import encodable
from toolbus.wire.topics import DEAD_LETTERS
from toolbus.wire.work import DeadLetter

log = logging.getLogger(__name__)

# As much as fits into a record once it is in base64.
MAX_KEPT_BYTES = 5 * MIB + MIB // 2


def send_dead_letter(bus: Bus, record: Delivery, cause: str) -> asyncio.Future[None]:
    topic, number = record.partition
    place = f"{topic}:{number}:{record.offset}"
    log.warning("Moving record %s to dead-letters: %s", place, cause)
    metrics.DEAD_LETTERS.inc()
    value = record.value or b""
    letter = DeadLetter(
        topic=topic,
        partition=number,
        offset=record.offset,
        key=record.key[:1000],
        cause=encodable(cause[:2000]),
        value_base64=base64.b64encode(value[:MAX_KEPT_BYTES]).decode(),
        complete=len(value) <= MAX_KEPT_BYTES,
    )
    return bus.send(Partition(DEAD_LETTERS.name, 0), place, encode(letter))
