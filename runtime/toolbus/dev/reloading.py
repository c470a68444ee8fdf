"""Restarts `toolbus dev` when the user's code changes."""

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
# Passes the port to the restarted process, and so also tells it that it was restarted.
_PORT_VARIABLE = "_TOOLBUS_DEV_PORT"


class Sources:
    """Watches the user's imported modules, and the files beside APP, in case an import failed."""

    def __init__(self, app: str, others: Iterable[Path | None]) -> None:
        folder = Path(app).parent if Path(app).is_file() else Path(*app.split(".")[:-1])
        self._mtimes: dict[Path, int | None] = {}
        self._watch([*folder.glob("*.py"), *filter(None, others)])

    def _watch(self, paths: Iterable[Path]) -> None:
        for path in paths:
            self._mtimes.setdefault(path.absolute(), _mtime(path))

    async def change(self) -> Path:
        files = (
            vars(module).get("__file__")
            for module in list(sys.modules.values())
            if hasattr(module, "__dict__")
        )
        self._watch(Path(file) for file in files if isinstance(file, str) and is_users_code(file))
        while True:
            await asyncio.sleep(POLL_SECONDS)
            for path, mtime in self._mtimes.items():
                if _mtime(path) != mtime:
                    return path


def _mtime(path: Path) -> int | None:
    try:
        return path.stat().st_mtime_ns
    except OSError:
        return None


async def until_change(sources: Sources | None) -> None:
    changed = await (sources.change() if sources else asyncio.Event().wait())
    log.info("%s has changed; starting again", changed)


async def surviving_mistakes(serving: Awaitable[None], sources: Sources | None) -> None:
    """Await `serving`. After a restart, log a `ConfigError` and wait for an edit that fixes it."""
    is_first = port_before() is None
    # Python reuses bytecode if the source has the same size and mtime, to the second.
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
