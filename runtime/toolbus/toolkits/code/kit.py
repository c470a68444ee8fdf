"""The `run_code` toolkit. A script that waits for calls becomes a `Step`.

The step's state is the paused sandbox. It travels on the bus, and the sandbox trusts what it loads,
so the state is signed.
"""

import base64
import hmac
import zlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.util import find_spec

from toolbus.errors import ConfigError
from toolbus.tools import Context, Step, Tool, ToolError, Toolkit
from toolbus.tools.base import Announce
from toolbus.tools.secrets import read_secret
from toolbus.wire.base import MIB, JsonObject
from toolbus.wire.tools import RUN_CODE

KEY_VARIABLE = "TOOLBUS_CODE_KEY"
SHORTEST_KEY = 16
MAX_STATE_BYTES = 2 * MIB

DESCRIPTION = """\
Run a short Python script that calls your other tools. Use it for many calls, or to filter large \
results: only the value of its last expression, and what it prints, is returned to you.

Each tool is an async function that takes keyword arguments: `order = await orders_get(id=7)`. \
For a name that Python does not allow, use `await call_tool("name", {"id": 7})`. Run calls in \
parallel with `await asyncio.gather(...)`, after `import asyncio`. A result that is JSON is \
parsed, and any other is a string. A call that fails or is denied raises RuntimeError.

It is a subset of Python, with asyncio, json, re, math and datetime, but no files, network or \
installed packages."""

_SCHEMA = {
    "type": "object",
    "properties": {"code": {"type": "string", "maxLength": 100_000, "description": "The script."}},
    "required": ["code"],
    "additionalProperties": False,
}


class CodeMode(Toolkit):
    name = "code"
    concurrency = 4

    def __init__(self, *, private_bus: bool = False) -> None:
        """`private_bus` means that no other process can write to the bus, so no key is needed."""
        self._private_bus = private_bus

    @property
    def patterns(self) -> list[str]:
        return [RUN_CODE]

    @asynccontextmanager
    async def serve(self, announce: Announce) -> AsyncIterator[None]:
        if find_spec("pydantic_monty") is None:
            raise ConfigError("run_code needs its sandbox. Install toolbus with its [code] extra.")
        from toolbus.toolkits.code.sandbox import Paused, open_sandbox

        key = b"" if self._private_bus else _read_key()

        async def run(arguments: JsonObject, context: Context) -> object:
            if resumed := context.resumed:
                paused = Paused.model_validate_json(unseal(resumed.state, key, context.call_id))
                outcome = await sandbox.resume(paused, resumed.results)
            else:
                outcome = await sandbox.start(arguments["code"])
            if not isinstance(outcome, Paused):
                return outcome
            state = seal(outcome.model_dump_json().encode(), key, context.call_id)
            return Step([outcome.calls[id] for id in outcome.sent], state)

        async with open_sandbox(self.concurrency) as sandbox:
            # A read, as the script itself changes nothing. Its calls have policies of their own.
            tool = Tool(
                name=RUN_CODE,
                description=DESCRIPTION,
                input_schema=_SCHEMA,
                handler=run,
                effect="read",
            )
            await announce([tool])
            yield


def _read_key() -> bytes:
    try:
        key = read_secret(KEY_VARIABLE)
    except ConfigError:
        key = ""
    if len(key) < SHORTEST_KEY:
        raise ConfigError(
            f"run_code signs the scripts that wait on the bus. Set {KEY_VARIABLE} to the same "
            f"random text, of at least {SHORTEST_KEY} characters, in each of its replicas."
        )
    return key.encode()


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
