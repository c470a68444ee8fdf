"""Starting `dev` again when the user's code changes."""

import asyncio
import logging
import os
import sys
from collections.abc import Awaitable, Iterable
from pathlib import Path
from typing import NoReturn

from toolbus.app import is_users_code
from toolbus.errors import ConfigError

log = logging.getLogger("toolbus")

POLL_SECONDS = 0.3
# Set for the process that takes over, which then also knows that it is one.
_PORT_VARIABLE = "_TOOLBUS_DEV_PORT"


class Sources:
    """The modules that were imported, and the files beside APP, which a failed import may lack."""

    def __init__(self, app: str, others: Iterable[Path | None]) -> None:
        folder = Path(app).parent if Path(app).is_file() else Path(*app.split(".")[:-1])
        self._stamps: dict[Path, int | None] = {}
        self._note([*folder.glob("*.py"), *filter(None, others)])

    def _note(self, paths: Iterable[Path]) -> None:
        for path in paths:
            self._stamps.setdefault(path.absolute(), _stamp(path))

    async def change(self) -> Path:
        files = (
            vars(module).get("__file__")
            for module in list(sys.modules.values())
            if hasattr(module, "__dict__")
        )
        self._note(Path(file) for file in files if isinstance(file, str) and is_users_code(file))
        while True:
            await asyncio.sleep(POLL_SECONDS)
            for path, stamp in self._stamps.items():
                if _stamp(path) != stamp:
                    return path


def _stamp(path: Path) -> int | None:
    try:
        return path.stat().st_mtime_ns
    except OSError:
        return None


async def until_change(sources: Sources | None) -> None:
    changed = await (sources.change() if sources else asyncio.Event().wait())
    log.info("%s has changed; starting again", changed)


async def surviving_mistakes(serving: Awaitable[None], sources: Sources | None) -> None:
    """A mistake ends the first start. After an edit, the next edit may mend it."""
    is_first = port_before() is None
    # Python takes a module for unchanged if its size and its second are the same.
    sys.dont_write_bytecode = True
    try:
        await serving
    except ConfigError as error:
        if is_first:
            raise
        log.error("%s Waiting for a change.", error)
        await until_change(sources)


def port_before() -> int | None:
    return int(port) if (port := os.environ.get(_PORT_VARIABLE)) else None


def remember_port(port: int) -> None:
    os.environ[_PORT_VARIABLE] = str(port)


def start_again() -> NoReturn:
    sys.stdout.flush()
    os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])
