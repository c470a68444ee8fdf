"""Which of a stream's fragments belong to one call.

A new id with a name starts a new call, and a fragment without a name never does. Some servers break
the first rule, or send all of the arguments so far in each fragment. One fragment cannot show that,
so calls are put together when the stream has ended: by the rules, and only if that leaves invalid
arguments, in each of the other known ways. Each reading is one pass over the fragments.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass

from toolbus.providers.replies import canonical, read_arguments
from toolbus.wire.base import JsonObject

_STRUCTURE = re.compile(r'\\.?|["{}]', re.DOTALL)


@dataclass(frozen=True, slots=True)
class Fragment:
    index: object
    id: str
    name: str
    text: str
    """A piece of the arguments."""
    fields: JsonObject
    """Whatever else the adapter needs to rebuild the call."""


def read_fragment(
    index: object, provider_id: object, name: object, arguments: object, fields: JsonObject
) -> Fragment:
    if arguments is None or arguments == {}:
        arguments = ""
    elif not isinstance(arguments, str):
        arguments = json.dumps(arguments, ensure_ascii=False, separators=(",", ":"))
    return Fragment(index, str(provider_id or ""), str(name or ""), arguments, fields)


@dataclass(frozen=True, slots=True)
class _Reading:
    ids_change: bool = False
    indexes_change: bool = False
    cumulative: bool = False


_READINGS = (
    _Reading(),
    _Reading(ids_change=True),
    _Reading(cumulative=True),
    _Reading(ids_change=True, cumulative=True),
    _Reading(ids_change=True, indexes_change=True),
)


class _Arguments:
    """JSON text that knows whether its object has ended, without being parsed at each piece."""

    def __init__(self) -> None:
        self._pieces: list[str] = []
        self._length = self._depth = 0
        self._in_string = self._escaped = False
        self.ended = False

    def __str__(self) -> str:
        return "".join(self._pieces)

    def is_start_of(self, text: str) -> bool:
        return self._length <= len(text) and text.startswith(str(self))

    def add(self, piece: str) -> None:
        if not piece:
            return
        self._pieces.append(piece)
        self._length += len(piece)
        start, self._escaped = int(self._escaped), False
        for mark in _STRUCTURE.findall(piece, start):
            if mark == '"':
                self._in_string = not self._in_string
            elif mark == "\\":
                self._escaped = True
            elif mark in ("{", "}") and not self._in_string:
                self._depth += 1 if mark == "{" else -1
                self.ended = self.ended or self._depth == 0


class StreamedCall:
    def __init__(self, index: object, before: "StreamedCall | None") -> None:
        self.index, self.id, self.name = index, "", ""
        self.ids: set[str] = set()
        self.before = before
        """The call that this one may turn out to be a part of."""
        self.fragments: list[Fragment] = []
        self.arguments = _Arguments()

    @property
    def text(self) -> str:
        return str(self.arguments)

    def add(self, fragment: Fragment, reading: _Reading) -> None:
        self.fragments.append(fragment)
        self.id, self.name = self.id or fragment.id, self.name or fragment.name
        self.ids.add(fragment.id)
        if reading.cumulative and self.arguments.is_start_of(fragment.text):
            self.arguments = _Arguments()
        self.arguments.add(fragment.text)


def assemble_calls(fragments: Sequence[Fragment]) -> list[StreamedCall]:
    """The calls, in the reading that makes most of their text valid. A restated call is kept."""
    best: list[StreamedCall] = []
    most = -1
    for reading in _READINGS:
        calls = _merged(_grouped(fragments, reading), reading)
        valid = [text for call in calls if read_arguments(text := call.text)[1] is None]
        if len(valid) == len(calls):
            return calls
        if (length := sum(map(len, valid))) > most:
            best, most = calls, length
    return best


def _grouped(fragments: Sequence[Fragment], reading: _Reading) -> list[StreamedCall]:
    calls: list[StreamedCall] = []
    # Neither is enough alone: some servers give every call index 0, and some repeat ids. An index
    # of None and an empty id stand for any.
    latest: dict[tuple[object, str], StreamedCall] = {}
    for fragment in fragments:
        index = None if reading.indexes_change else fragment.index
        call = latest.get((index, fragment.id)) or latest.get((index, ""))
        if call is None:
            before = latest.get((None, fragment.id)) or latest.get((None, ""))
            calls.append(call := StreamedCall(index, before))
        elif _starts_another(fragment, call, reading):
            before = call
            calls.append(call := StreamedCall(before.index if index is None else index, before))
            if fragment.name in ("", before.name) and not _has_new_id(fragment, before):
                # A closing summary may leave the id out, or give a later one of the call's ids.
                call.id = before.id
        call.add(fragment, reading)
        for place in (call.index, None):
            latest[place, fragment.id] = latest[place, call.id] = latest[place, ""] = call
    return calls


def _has_new_id(fragment: Fragment, call: StreamedCall) -> bool:
    return bool(fragment.id and call.id) and fragment.id != call.id and fragment.id not in call.ids


def _starts_another(fragment: Fragment, call: StreamedCall, reading: _Reading) -> bool:
    """Whether it may start a call. `_merged` takes back those that get no name or no arguments."""
    new_id = _has_new_id(fragment, call)
    both_named = bool(fragment.name and call.name)
    if both_named and (fragment.name != call.name or (new_id and not reading.ids_change)):
        return True
    opens = fragment.text.lstrip().startswith("{")
    return call.arguments.ended and (both_named or new_id or opens)


def _merged(calls: Sequence[StreamedCall], reading: _Reading) -> list[StreamedCall]:
    kept: list[StreamedCall] = []
    merged_into: dict[StreamedCall, StreamedCall] = {}
    spellings: dict[StreamedCall, str] = {}

    def repeats(text: str, call: StreamedCall) -> bool:
        if call not in spellings:
            spellings[call] = canonical(call.text)
        return canonical(text) == spellings[call]

    for call in calls:
        before = call.before and merged_into.get(call.before, call.before)
        if before is None or not _belongs_to(call, before, reading):
            kept.append(call)
            continue
        merged_into[call] = before
        before.fragments += call.fragments
        text = call.text
        if not before.arguments.ended or (text.strip() and not repeats(text, before)):
            before.arguments.add(text)
    return kept


def _belongs_to(call: StreamedCall, before: StreamedCall, reading: _Reading) -> bool:
    same_index, blank = call.index == before.index, not call.text.strip()
    if not call.name:
        # Other arguments at an index of their own must not spoil a call that is whole.
        return same_index or blank or call.id == before.id != "" or not before.arguments.ended
    # A closing fragment may repeat the name and add nothing.
    same_id = call.id == before.id or reading.ids_change
    return blank and same_index and same_id and call.name == before.name
