"""Images and documents, in a user's message or in a tool's result."""

import base64
import re
from os import PathLike
from pathlib import Path
from typing import Literal, Self

from pydantic import Field

from toolbus.errors import ConfigError
from toolbus.wire.base import MIB, Value
from toolbus.wire.text import encodable, shorten

MediaType = Literal[
    "image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf", "text/plain"
]

# For one attachment, and for those of one result together. In base64 it is 4 MiB.
MAX_ATTACHED_BYTES = 3 * MIB
MAX_ATTACHMENTS = 20

# Providers refuse a type that the bytes contradict, so a file's name is not asked.
_SIGNATURES: dict[MediaType, bytes] = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"(?s)RIFF....WEBP",
    "application/pdf": rb"%PDF-",
}


class Attachment(Value):
    """A PNG, JPEG, GIF or WebP image, a PDF, or UTF-8 text."""

    media_type: MediaType
    data: str = Field(repr=False)
    """Base64."""
    name: str | None = None

    @property
    def is_image(self) -> bool:
        return self.media_type.startswith("image/")

    @classmethod
    def from_bytes(cls, data: bytes, name: str | None = None) -> Self:
        what = name or "The attachment"
        if len(data) > MAX_ATTACHED_BYTES:
            raise ConfigError(
                f"{what} is larger than {MAX_ATTACHED_BYTES // MIB} MiB. Scale it down or split it."
            )
        found = (kind for kind, start in _SIGNATURES.items() if re.match(start, data))
        media_type = next(found, "text/plain")
        if media_type == "text/plain":
            data = _plain_text(what, data)
        return cls(
            media_type=media_type,
            data=base64.b64encode(data).decode(),
            name=name and shorten(encodable(name), 200),
        )

    @classmethod
    def from_file(cls, path: str | PathLike[str]) -> Self:
        try:
            with Path(path).open("rb") as file:
                data = file.read(MAX_ATTACHED_BYTES + 1)
        except OSError as error:
            raise ConfigError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
        return cls.from_bytes(data, Path(path).name)


def _plain_text(what: str, data: bytes) -> bytes:
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise ConfigError(
            f"{what} is not a PNG, JPEG, GIF or WebP image, a PDF, or UTF-8 text. "
            "Convert it to one of these."
        )
    if not text.strip():
        raise ConfigError(f"{what} is empty. Leave it out.")
    return text.encode()
