"""Erasing the blobs on the bus whose conversations are gone.

Nothing lists a folder's blobs, so a sweep reads the whole partition to find them. That also finds
blobs that nobody has reported, such as one whose executor died after storing it.
"""

import asyncio
import logging
from collections.abc import Callable, Mapping
from contextlib import suppress

from toolbus.blobs import BusBlobs
from toolbus.bus import Unsendable
from toolbus.errors import ToolbusError
from toolbus.namespace import Namespace
from toolbus.roles.aggregator.snapshots import Kept
from toolbus.wire.base import HOUR
from toolbus.wire.ids import conversation_key
from toolbus.wire.topics import BLOB_TOPICS

log = logging.getLogger(__name__)

SWEEP_SECONDS = 6 * HOUR
# After a sweep comes a rest this many times as long, so that sweeps take 2% of the time at most.
REST_FACTOR = 50


class Eraser:
    def __init__(
        self,
        namespace: Namespace,
        number: int,
        conversations: Mapping[str, Kept],
        has_passed: Callable[[str], bool],
    ) -> None:
        self._topics = [BusBlobs(namespace, topic) for topic in BLOB_TOPICS]
        self._number, self._conversations, self._has_passed = number, conversations, has_passed
        self._reported: set[str] = set()
        self._is_needed = asyncio.Event()

    def report(self, folders: set[str]) -> None:
        """Call it once the folders' last blobs are acknowledged, or a sweep could miss those."""
        if folders:
            self._reported |= folders
            self._is_needed.set()

    async def keep_sweeping(self) -> None:
        """The first sweep does what an earlier owner has left undone."""
        clock = asyncio.get_running_loop().time
        while True:
            began = clock()
            await self._sweep()
            await asyncio.sleep(min((clock() - began) * REST_FACTOR, HOUR))
            with suppress(TimeoutError):
                async with asyncio.timeout(SWEEP_SECONDS):
                    await self._is_needed.wait()

    async def finish(self) -> None:
        if self._reported:
            await self._sweep()

    async def _sweep(self) -> None:
        self._is_needed.clear()
        reported = set(self._reported)

        def is_gone(folder: str) -> bool:
            owner = self._conversations.get(conversation_key(folder))
            if owner and owner.folder == folder:
                return False
            return folder in reported or self._has_passed(folder)

        try:
            for topic in self._topics:
                await topic.erase(self._number, is_gone)
        except (ToolbusError, Unsendable) as error:
            log.warning("Cannot erase blobs now, and will try again: %s", error)
            await asyncio.sleep(5)
            self._is_needed.set()
        else:
            self._reported -= reported
