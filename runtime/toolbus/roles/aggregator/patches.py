"""Storing the snapshot of a large, busy conversation as its difference from an earlier one.

Such a conversation needs a snapshot for every renewed lease, though next to nothing has changed.
So one whole snapshot is stored as a base, and the later ones as patches to it.

A base belongs to the owner that wrote it. A frozen former owner may wake up and write another patch
to its own base, so other owners leave that base alone until it is too old to be used.
"""

import secrets
import sys
from base64 import b64decode, b64encode
from dataclasses import dataclass
from typing import Literal

from toolbus.wire.base import HOUR, KIB, Record, Unreadable, encode

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

PATCH_ABOVE = 16 * KIB
USE_BASE_SECONDS = HOUR

_OPTIONS: dict[int, int] = {
    zstd.CompressionParameter.compression_level: 1,
    # A match must reach back to the start of the base, which may have 8 MiB.
    zstd.CompressionParameter.window_log: 24,
    zstd.CompressionParameter.enable_long_distance_matching: 1,
}


class Patch(Record):
    """Stands for a snapshot."""

    v: int = 2
    kind: Literal["patch"] = "patch"
    base: str
    """The key of the record that has the base."""
    data: str
    """The snapshot in base64, compressed by Zstandard with the base as a prefix."""

    def apply(self, base: bytes | None) -> bytes:
        if base is None:
            raise Unreadable(f"its base {self.base} is missing")
        try:
            return zstd.decompress(b64decode(self.data), zstd_dict=_as_prefix(base))
        except (ValueError, zstd.ZstdError) as error:
            raise Unreadable(f"it does not fit its base: {error}") from None


@dataclass(slots=True)
class Base:
    key: str
    snapshot: bytes
    written_at: float
    patched_bytes: int = 0

    @classmethod
    def of(cls, folder: str, snapshot: bytes, now: float) -> "Base":
        return cls(f"{folder}~{secrets.token_hex(6)}", snapshot, now)

    def patch(self, folder: str, snapshot: bytes, now: float) -> bytes | None:
        """None if a new base is due: this one is old, or its patches have outgrown it."""
        if folder != folder_of_base(self.key) or now > self.written_at + USE_BASE_SECONDS:
            return None
        data = zstd.compress(snapshot, options=_OPTIONS, zstd_dict=_as_prefix(self.snapshot))
        value = encode(Patch(base=self.key, data=b64encode(data).decode()))
        self.patched_bytes += len(value)
        return value if self.patched_bytes < len(snapshot) else None


def folder_of_base(key: str) -> str | None:
    """None if it is not the key of a base."""
    folder, found, _ = key.partition("~")
    return folder if found else None


def _as_prefix(base: bytes) -> "tuple[zstd.ZstdDict, int]":
    return zstd.ZstdDict(base, is_raw=True).as_prefix
