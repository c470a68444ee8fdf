"""A paused script on the bus. The sandbox trusts what it loads, so that has to be signed."""

import base64
import hmac
import zlib

from toolbus.tools import ToolError
from toolbus.wire.base import MIB

MAX_STATE_BYTES = 2 * MIB


def seal(state: bytes, key: bytes, call: str) -> str:
    packed = base64.b64encode(zlib.compress(state, 1)).decode()
    if len(packed) > MAX_STATE_BYTES:
        raise ToolError(
            f"Stopped: the script holds over {MAX_STATE_BYTES // MIB} MiB while it waits for a "
            "call. Keep only what you need of each result."
        )
    return f"{_signature(packed, key, call)}.{packed}"


def unseal(sealed: str, key: bytes, call: str) -> bytes:
    signature, _, packed = sealed.partition(".")
    if not hmac.compare_digest(signature.encode(), _signature(packed, key, call).encode()):
        raise ToolError(
            "Stopped: the waiting script was changed, or signed with another TOOLBUS_CODE_KEY. "
            "Run what is left of it as a new script."
        )
    return zlib.decompress(base64.b64decode(packed))


def _signature(packed: str, key: bytes, call: str) -> str:
    return hmac.digest(key, f"{call}.{packed}".encode(), "sha256").hex()
