"""A model's view of a conversation, put together from a request and the blobs that it refers to.

Requests are keyed by conversation, so a worker has usually served the turn before. It remembers
the entries that it saw then and the reply that it made, and so seldom has to read a segment.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

from cachetools import LRUCache

from toolbus.blobs.history import MAX_VIEW_BYTES, HistoryBlobs, ViewTooLarge, with_summary
from toolbus.errors import ConfigError, NotFound
from toolbus.fold import texts
from toolbus.fold.history import STORE_ABOVE
from toolbus.namespace import Namespace
from toolbus.providers import TurnError
from toolbus.providers.requests import without_stale_thinking
from toolbus.wire.base import MIB, encode
from toolbus.wire.derived import memory_of
from toolbus.wire.history import Past, StoredPrefix, Summary, extend_chain
from toolbus.wire.ids import blob_hash, reference_hash
from toolbus.wire.transcript import Entry, Prefix
from toolbus.wire.work import ModelRequest

ENTRIES_CACHE_BYTES = 256 * MIB
RECORDS_CACHE_BYTES = 128 * MIB

R = TypeVar("R", StoredPrefix, Summary)


@dataclass(frozen=True, slots=True)
class View:
    prefix: Prefix | None
    entries: tuple[Entry, ...]
    """The history from `start` on."""
    start: int = 0
    summary: Summary | None = None
    edited_at: int = 0

    @property
    def end(self) -> int:
        return self.start + len(self.entries)

    def with_prefix(self, prefix: Prefix) -> "View":
        """The fold notes the same when it pins the prefix: see `pin` in `fold/history.py`."""
        return replace(self, prefix=prefix, edited_at=self.end if self.prefix else self.edited_at)

    @property
    def shown(self) -> Sequence[Entry]:
        """The entries as the agent's guards have left them."""
        return self.prefix.as_shown(self.entries) if self.prefix else self.entries

    @property
    def transcript(self) -> tuple[Entry, ...]:
        entries = without_stale_thinking(self.entries, self.edited_at - self.start)
        whole = with_summary(self.summary, entries)
        return tuple(self.prefix.as_shown(whole)) if self.prefix else whole


class _Size(NamedTuple):
    """Both are in bytes. A view is limited by its JSON, and the cache by its memory."""

    encoded: int = 0
    memory: int = 0


class _Known(NamedTuple):
    """Consecutive entries of one conversation. `stored` ends where `past` does."""

    past: Past
    stored: tuple[Entry, ...] = ()
    stored_size: _Size = _Size()
    later: tuple[Entry, ...] = ()
    later_size: _Size = _Size()


class Views:
    def __init__(self, namespace: Namespace) -> None:
        self._history = HistoryBlobs(namespace, cache_bytes=0)
        self._known: LRUCache[str, _Known] = LRUCache(ENTRIES_CACHE_BYTES, _known_memory)
        self._records: LRUCache[str, tuple[Any, int]] = LRUCache(RECORDS_CACHE_BYTES, _memory)
        """Prefixes and summaries by their hashes. Many conversations have the same prefix."""

    async def load(self, request: ModelRequest, tail: tuple[Entry, ...]) -> View:
        """`tail` is the request's transcript, after the guards."""
        if request.view is None:
            return View(request.prefix, tail)
        folder, past, mark = request.folder, request.view.past, request.view.mark
        prefix, summary = request.prefix, None
        try:
            if mark.agent and mark.prefix:
                prefix = (await self._record(folder, mark.prefix, StoredPrefix)).prefix
            if mark.summary:
                summary = await self._record(folder, mark.summary, Summary)
            known = await self._stored(folder, past, mark.start)
            if known.stored_size.encoded > MAX_VIEW_BYTES:
                raise ViewTooLarge
        except (FileNotFoundError, NotFound, ConfigError) as error:
            raise TurnError("history_lost", texts.history_lost(error)) from None
        except ViewTooLarge as error:
            raise TurnError("conversation_too_large", str(error)) from None
        if known.stored:
            self._remember(folder, known)
        entries = known.stored + tail[max(mark.start - past.length, 0) :]
        return View(prefix, entries, mark.start, summary, mark.edited_at)

    def expect(self, request: ModelRequest, later: Sequence[Entry]) -> None:
        """Remember the entries after the request's `past`, which will go into its next segment."""
        # Entries that are too small to fill a segment come again with the next request.
        if request.view and (size := _size_of(later)).encoded > STORE_ABOVE:
            known = self._known.get(request.folder)
            if known is None or known.past != request.view.past:
                known = _Known(request.view.past)
            self._remember(request.folder, known._replace(later=tuple(later), later_size=size))

    def _remember(self, folder: str, known: _Known) -> None:
        """A history that is larger than the whole cache is read again in each turn."""
        if _known_memory(known) <= ENTRIES_CACHE_BYTES:
            self._known[folder] = known

    def keep(self, record: StoredPrefix | Summary) -> None:
        """Remember a record that the aggregator may store."""
        data = encode(record)
        if (memory := memory_of(data)) <= RECORDS_CACHE_BYTES:
            self._records[blob_hash(data)] = (record, memory)

    async def _record(self, folder: str, reference: str, kind: type[R]) -> R:
        if cached := self._records.get(reference_hash(reference)):
            record: R = cached[0]
        else:
            self.keep(record := await self._history.record(folder, reference, kind))
        return record

    async def _stored(self, folder: str, past: Past, start: int) -> _Known:
        known = self._known.get(folder)
        if past.length <= start:
            return _Known(past)
        if known and known.past.length - len(known.stored) <= start <= known.past.length:
            added = known.later[: max(past.length - known.past.length, 0)]
            if extend_chain(known.past.chain, added) == past.chain:
                return _extended(known, added, past, start)
            added = await self._history.entries(folder, past, known.past.length)
            if extend_chain(known.past.chain, added) == past.chain:
                return _extended(known, added, past, start)
        stored = await self._history.entries(folder, past, start)
        return _Known(past, stored, _size_of(stored))


def _extended(known: _Known, added: tuple[Entry, ...], past: Past, start: int) -> _Known:
    """Only what comes and goes is measured, or each turn would cost as much as the whole view."""
    entries = known.stored + added
    dropped = len(entries) - (past.length - start)
    before, more, less = known.stored_size, _size_of(added), _size_of(entries[:dropped])
    size = _Size(
        before.encoded + more.encoded - less.encoded, before.memory + more.memory - less.memory
    )
    return _Known(past, entries[dropped:], size)


def _size_of(entries: Sequence[Entry]) -> _Size:
    encoded = [encode(entry) for entry in entries]
    return _Size(sum(map(len, encoded)), sum(map(memory_of, encoded)))


def _known_memory(known: _Known) -> int:
    return known.stored_size.memory + known.later_size.memory


def _memory(cached: tuple[Any, int]) -> int:
    return cached[1]
