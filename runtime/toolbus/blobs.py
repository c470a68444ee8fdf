"""Results that are too large for a model: storing them, and showing a model a part of one.

The blob store is a folder, S3, GCS or Azure. Each conversation has a folder in it.
"""

import re
import secrets
from collections.abc import AsyncIterator
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

from toolbus.errors import ConfigError
from toolbus.wire.base import KIB, MIB

if TYPE_CHECKING:
    from obstore.store import ObjectStore

MAX_BLOB_BYTES = 100 * MIB
PIECE_BYTES = 4 * MIB
REFERENCE = r"r[0-9a-f]{16}"
PREVIEW_BYTES = 2000
PAGE_BYTES = 8 * KIB
MAX_MATCHES = 10
_CONTEXT_BYTES = 200


class Blobs:
    """One namespace's blobs. Reading a blob that does not exist raises `FileNotFoundError`."""

    def __init__(self, store: "ObjectStore", namespace: str) -> None:
        self._store, self._namespace = store, namespace

    def _path(self, folder: str, reference: str) -> str:
        if not re.fullmatch(REFERENCE, reference):
            raise FileNotFoundError(reference)
        return f"{self._namespace}/{folder}/{reference}"

    async def put(self, folder: str, data: bytes) -> str:
        reference = f"r{secrets.token_hex(8)}"
        await self._store.put_async(self._path(folder, reference), data)
        return reference

    async def size(self, folder: str, reference: str) -> int:
        return (await self._store.head_async(self._path(folder, reference)))["size"]

    async def read(self, folder: str, reference: str, start: int, end: int) -> bytes:
        path = self._path(folder, reference)
        return bytes(await self._store.get_range_async(path, start=start, end=end))

    async def pieces(
        self, folder: str, reference: str, start: int, end: int, overlap: int
    ) -> AsyncIterator[tuple[int, bytes]]:
        for offset in range(start, end, PIECE_BYTES):
            yield offset, await self.read(folder, reference, offset, offset + PIECE_BYTES + overlap)

    async def delete(self, folder: str) -> None:
        async for found in self._store.list(f"{self._namespace}/{folder}"):
            for blob in found:
                with suppress(FileNotFoundError):
                    await self._store.delete_async(blob["path"])


def open_blobs(place: str | Path | None, namespace: str) -> Blobs | None:
    """Open a folder or a URL such as s3://BUCKET/PREFIX, with the cloud's usual credentials."""
    if not place:
        return None
    from obstore.store import LocalStore, from_url

    store: ObjectStore
    try:
        if "://" in str(place):
            retries: Any = {"max_retries": 3, "retry_timeout": timedelta(seconds=20)}
            local = str(place).startswith(("file:", "memory:"))
            store = from_url(str(place), retry_config=None if local else retries)
        else:
            store = LocalStore(Path(place).expanduser(), mkdir=True, automatic_cleanup=True)
    except Exception as error:
        shown = re.sub(r"(?<=//).*@", "...@", str(place))
        raise ConfigError(
            f"Cannot use {shown} for blobs ({type(error).__name__}). Give a folder that can be "
            "written to, or s3://, gs:// or az:// and a bucket."
        ) from None
    return Blobs(store, namespace)


def preview(data: bytes, reference: str) -> str:
    return (
        f"{data[:PREVIEW_BYTES].decode(errors='ignore')}\n[This is the start of {len(data):,} "
        f'bytes. To page or search all of it, call read_result with reference "{reference}".]'
    )


async def read_result(
    blobs: Blobs, folder: str, reference: str, offset: int = 0, search: str = ""
) -> str:
    size, offset = await blobs.size(folder, reference), int(offset)
    if offset >= size:
        return f"[The result ends at byte {size}.]"
    if search:
        return await _search(blobs, folder, reference, offset, size, search)
    # Read three more bytes, so that the page can end on a whole UTF-8 character.
    data = await blobs.read(folder, reference, offset, offset + PAGE_BYTES + 3)
    page = data[:PAGE_BYTES] + bytes(re.findall(rb"^[\x80-\xbf]*", data[PAGE_BYTES:])[0])
    end = offset + len(page)
    rest = f"Go on at offset {end} of {size}." if end < size else "This is the end."
    return f"{page.decode(errors='ignore')}\n[{rest}]"


async def _search(
    blobs: Blobs, folder: str, reference: str, start: int, size: int, search: str
) -> str:
    needle, hits, searched = search.encode().lower(), list[int](), start
    async for offset, piece in blobs.pieces(folder, reference, start, size, len(needle)):
        lower = piece.lower()
        while 0 <= (at := lower.find(needle, max(searched - offset, 0))) < PIECE_BYTES:
            hits.append(offset + at)
            searched = offset + at + max(len(needle), _CONTEXT_BYTES)
            if len(hits) > MAX_MATCHES:
                break
        if len(hits) > MAX_MATCHES:
            break
    lines = []
    for hit in hits[:MAX_MATCHES]:
        first = max(hit - _CONTEXT_BYTES, 0)
        around = await blobs.read(folder, reference, first, hit + len(needle) + _CONTEXT_BYTES)
        lines.append(f"[At offset {first}] {around.decode(errors='ignore')}")
    if len(hits) > MAX_MATCHES:
        lines.append(
            f"[There are more. Search again from offset {hits[-1]}, or for a longer text.]"
        )
    return "\n".join(lines) or "[The text does not occur. Try a shorter one.]"
