"""Copying a history into a fork's folder, with every blob that it refers to."""

import asyncio
import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

from toolbus.blobs import Blobs, BusBlobs
from toolbus.blobs.history import HistoryBlobs
from toolbus.blobs.store import STORE_REFERENCE_PATTERN
from toolbus.bus import Unsendable
from toolbus.fold.commands import CopyHistory
from toolbus.namespace import Namespace
from toolbus.wire import ids
from toolbus.wire.base import encode
from toolbus.wire.history import History, Mark, Past, Segment
from toolbus.wire.topics import BLOBS
from toolbus.wire.transcript import Bundle, Entry, UserMessage
from toolbus.wire.work import Answer

log = logging.getLogger(__name__)

MAX_COPIES = 16

_STORED_RESULT = re.compile(
    rf'read_result with reference "({ids.BUS_REFERENCE_PATTERN}|{STORE_REFERENCE_PATTERN})"'
)


class _NoSuchRun(Exception):
    pass


class Forks:
    """No checkpoint waits for a copy. If its owner dies, the client asks the next one."""

    def __init__(self, namespace: Namespace, store: Blobs | None) -> None:
        self._namespace, self._store = namespace, store
        self._copying: dict[str, asyncio.Task[None]] = {}

    def start(self, command: CopyHistory) -> None:
        nonce = command.adopt.nonce
        if nonce not in self._copying and len(self._copying) < MAX_COPIES:
            self._copying[nonce] = task = asyncio.create_task(self._fork(command))
            task.add_done_callback(lambda _: self._copying.pop(nonce))

    def abandon(self) -> None:
        for task in self._copying.values():
            task.cancel()

    async def _fork(self, command: CopyHistory) -> None:
        adopt = command.adopt
        try:
            history = await _Copy(self._namespace, self._store, command).run()
            await self._namespace.post(adopt.model_copy(update={"history": history}))
            return
        except _NoSuchRun:
            answer = Answer(nonce=adopt.nonce, refusal="no_run")
        except Exception as error:
            log.error("Cannot fork the history in %s: %r", adopt.history.folder, error)
            answer = Answer(nonce=adopt.nonce, refusal="failed", cause=str(error))
        with suppress(Unsendable):
            await self._namespace.send_answer(adopt.id, answer)


class _Copy:
    def __init__(self, namespace: Namespace, store: Blobs | None, command: CopyHistory) -> None:
        self._history, self._results = HistoryBlobs(namespace), BusBlobs(namespace, BLOBS, 0)
        self._store, self._before = store, command.before
        self._source, self._folder = command.adopt.history, command.folder
        self._copied: set[str] = set()
        self._clock = asyncio.get_running_loop().time
        self._clock_offset = ids.folder_time(self._folder) - ids.FORK_SECONDS - self._clock()

    async def run(self) -> History:
        """The last segment to be kept becomes the fork's tail, since its end may still change."""
        last, earlier = await self._find_end()
        past = Past()
        for reference in reversed(earlier):
            segment = await self._history.record(self._source.folder, reference, Segment)
            # Each gets a reference with the time of its copy, or readers would search for it.
            past = segment.before.model_copy(update={"segment": past.segment})
            data = encode(segment.model_copy(update={"before": past}))
            past = Past(segment=ids.blob_reference(data, self._clock() + self._clock_offset))
            await self._history.put(self._folder, past.segment or "", data)
            await self._copy_named(segment)
        await self._copy_named(last)
        before = last.before.model_copy(update={"segment": past.segment})
        is_inline = last.marks[-1].agent and not last.marks[-1].prefix
        return History(
            folder=self._folder,
            tail=last.model_copy(update={"before": before}),
            prefix=self._source.prefix if is_inline else None,
        )

    async def _find_end(self) -> tuple[Segment, list[str]]:
        """The last segment to keep, cut short, and the references of those before it."""
        tail = self._source.tail
        last = _cut(tail, self._before)
        earlier = [tail.before.segment] if last else []
        async for segment in self._history.segments(self._source.folder, tail.before):
            if last := last or _cut(segment, self._before):
                earlier.append(segment.before.segment)
        if last is None:
            raise _NoSuchRun
        return last, list(filter(None, earlier))

    async def _copy_named(self, segment: Segment) -> None:
        source = self._source.folder
        named = (each for mark in segment.marks for each in (mark.prefix, mark.summary) if each)
        for reference in self._not_yet_copied(named):
            data = await self._history.get(source, reference)
            await self._history.put(self._folder, reference, data)
        for reference in self._not_yet_copied(_stored_results(segment.entries)):
            # A tool's text may only look like a reference, and a bucket may have expired the blob.
            with suppress(FileNotFoundError):
                if re.fullmatch(ids.BUS_REFERENCE_PATTERN, reference):
                    data = await self._results.get(source, reference)
                    await self._results.put(self._folder, reference, data)
                elif self._store:
                    await self._store.copy(source, reference, self._folder)

    def _not_yet_copied(self, references: Iterable[str]) -> list[str]:
        new = sorted(set(references) - self._copied)
        self._copied.update(new)
        return new


def _cut(segment: Segment, before: str | None) -> Segment | None:
    """The segment up to where that run began, or None if it began elsewhere."""
    if before is None:
        return segment.model_copy(update={"marks": segment.marks or (Mark(),)})
    runs, start = [mark.run for mark in segment.marks], segment.before.length
    if before not in runs or (first := segment.marks[runs.index(before)]).position < start:
        return None
    marks = segment.marks[: runs.index(before)] or (Mark(),)
    entries = segment.entries[: first.position - start]
    return segment.model_copy(update={"marks": marks, "entries": entries})


def _stored_results(entries: Iterable[Entry]) -> Iterator[str]:
    for entry in entries:
        if isinstance(entry, Bundle):
            for result in entry.results:
                yield from _STORED_RESULT.findall(result.content)
        elif isinstance(entry, UserMessage):
            yield from _STORED_RESULT.findall(entry.text)
