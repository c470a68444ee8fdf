"""What the checks of the APIs share."""

import base64
import hashlib
import re

_SEAL = "sealed-"


class Rejected(Exception):
    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


def require(condition: object, message: str, status: int = 400) -> None:
    if not condition:
        raise Rejected(message, status)


def matches(pattern: str, value: object) -> bool:
    return isinstance(value, str) and re.fullmatch(pattern, value) is not None


def decoded(data: str) -> bytes:
    try:
        return base64.b64decode(data, validate=True)
    except ValueError:
        raise Rejected("The attachment is not valid base64.") from None


def from_data_url(url: str) -> tuple[str, bytes]:
    match = re.fullmatch(r"data:([^;]+);base64,(.*)", url, re.S)
    require(match, "Expected a base64-encoded data URL with a MIME type.")
    return match[1], decoded(match[2])


def seal(text: str) -> str:
    """Stands for a signature. It needs no state, so any stand-in can check another's."""
    return _SEAL + hashlib.sha256(text.encode()).hexdigest()


def is_forged(signature: str, text: str) -> bool:
    """A real vendor's signature, as in a recording, cannot be checked and passes."""
    return signature.startswith(_SEAL) and signature != seal(text)
