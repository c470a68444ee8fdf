"""What a model sees of a stored result: its start, a page, or the places where a text occurs."""

import re

from toolbus.blobs.store import PIECE_BYTES, Blobs
from toolbus.wire.base import KIB

PREVIEW_BYTES = 2000
PAGE_BYTES = 8 * KIB
MAX_MATCHES = 10
_CONTEXT_BYTES = 200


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
