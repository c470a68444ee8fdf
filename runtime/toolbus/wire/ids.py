"""Ids. Each starts with its conversation's key, so any of them leads to a partition.

conversation key   <20 characters>
run                <conversation key>-<12 characters>
turn               <run>-<turn>
call               <turn>-<attempt>-<position>
a call's child     <call>-<step>-<position>
"""

import hashlib
import re
import zlib
from functools import lru_cache

RUN_PATTERN = r"[0-9a-f]{20}-[0-9a-f]{12}"
WORK_PATTERN = r"[0-9a-f]{20}(-[0-9a-f]{12}(-[0-9]{1,9}){0,16})?"
FOLDER_PATTERN = r"[0-9a-f]{20}-[0-9]{1,16}"
"""Of a conversation's blobs: its key, and when it began."""

_PORTABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")


def _digest(text: str, length: int) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:length]


def key_of_conversation(name: str) -> str:
    return _digest(name, 20)


def run_id(conversation: str, idempotency_key: str) -> str:
    key = key_of_conversation(conversation)
    return f"{key}-{_digest(key + idempotency_key, 12)}"


def turn_id(run: str, turn: int) -> str:
    return f"{run}-{turn}"


def call_id(turn: str, attempt: int, position: int) -> str:
    return f"{turn}-{attempt}-{position}"


def conversation_key(any_id: str) -> str:
    return any_id[:20]


def run_of(work: str) -> str:
    return work[:33]


def partition_of(key: str, partitions: int) -> int:
    return zlib.crc32(key.encode()) % partitions


def call_partition(call: str, partitions: int) -> int:
    """A turn's calls go to neighbouring partitions, so that replicas share even one turn."""
    turn, _, position = call.rpartition("-")
    return (partition_of(turn, partitions) + int(position)) % partitions


@lru_cache(maxsize=4096)
def portable_name(name: str) -> str:
    """A tool's name as Kafka and every provider accept it. Most names stay as they are."""
    if _PORTABLE_NAME.fullmatch(name):
        return name
    stem = re.sub(r"[^A-Za-z0-9_-]|^(?=[0-9-])", "_", name)
    return f"{stem[:55]}_{_digest(name, 8)}"
