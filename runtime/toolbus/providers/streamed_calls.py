"""Groups the fragments of a streamed reply into calls.

Normally a new id with a name starts a new call, and a fragment without a name never does. But some
servers change a call's id midway, or send all the arguments so far in each fragment. A single
fragment cannot show that, so calls are assembled once the stream has ended: by the normal rules,
and only if that leaves invalid arguments, under each known set of quirks. Each try is one pass.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass

from toolbus.providers.replies import canonical_arguments, read_arguments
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
class _Quirks:
    """The ways in which a server may break the normal rules for a call's fragments."""

    ids_change: bool = False
    indexes_change: bool = False
    cumulative: bool = False


_KNOWN_QUIRKS = (
    _Quirks(),
    _Quirks(ids_change=True),
    _Quirks(cumulative=True),
    _Quirks(ids_change=True, cumulative=True),
    _Quirks(ids_change=True, indexes_change=True),
)


class _Arguments:
    """Collects JSON text and tracks whether its object has closed, without parsing it."""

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
        """The earlier call into which `_merged` may merge this call."""
        self.fragments: list[Fragment] = []
        self.arguments = _Arguments()

    @property
    def text(self) -> str:
        return str(self.arguments)

    def add(self, fragment: Fragment, quirks: _Quirks) -> None:
        self.fragments.append(fragment)
        self.id, self.name = self.id or fragment.id, self.name or fragment.name
        self.ids.add(fragment.id)
        if quirks.cumulative and self.arguments.is_start_of(fragment.text):
            self.arguments = _Arguments()
        self.arguments.add(fragment.text)


def assemble_calls(fragments: Sequence[Fragment]) -> list[StreamedCall]:
    """Return the calls, grouped so that most of their text is valid. Repeated calls are kept."""
    best: list[StreamedCall] = []
    most = -1
    for quirks in _KNOWN_QUIRKS:
        calls = _merged(_grouped(fragments, quirks), quirks)
        valid = [text for call in calls if read_arguments(text := call.text)[1] is None]
        if len(valid) == len(calls):
            return calls
        if (length := sum(map(len, valid))) > most:
            best, most = calls, length
    return best


def _grouped(fragments: Sequence[Fragment], quirks: _Quirks) -> list[StreamedCall]:
    calls: list[StreamedCall] = []
    # The key is (index, id), because some servers give every call index 0, and some repeat ids.
    # An index of None matches any index, and an empty id matches any id.
    latest: dict[tuple[object, str], StreamedCall] = {}
    for fragment in fragments:
        index = None if quirks.indexes_change else fragment.index
        call = latest.get((index, fragment.id)) or latest.get((index, ""))
        if call is None:
            before = latest.get((None, fragment.id)) or latest.get((None, ""))
            calls.append(call := StreamedCall(index, before))
        elif _starts_another(fragment, call, quirks):
            before = call
            calls.append(call := StreamedCall(before.index if index is None else index, before))
            if fragment.name in ("", before.name) and not _has_new_id(fragment, before):
                # A closing summary may leave the id out, or give a later one of the call's ids.
                call.id = before.id
        call.add(fragment, quirks)
        for place in (call.index, None):
            latest[place, fragment.id] = latest[place, call.id] = latest[place, ""] = call
    return calls


def _has_new_id(fragment: Fragment, call: StreamedCall) -> bool:
    return bool(fragment.id and call.id) and fragment.id != call.id and fragment.id not in call.ids


def _starts_another(fragment: Fragment, call: StreamedCall, quirks: _Quirks) -> bool:
    """Whether the fragment may start a call. `_merged` undoes it if no name or arguments follow."""
    new_id = _has_new_id(fragment, call)
    both_named = bool(fragment.name and call.name)
    if both_named and (fragment.name != call.name or (new_id and not quirks.ids_change)):
        return True
    opens = fragment.text.lstrip().startswith("{")
    return call.arguments.ended and (both_named or new_id or opens)


def _merged(calls: Sequence[StreamedCall], quirks: _Quirks) -> list[StreamedCall]:
    kept: list[StreamedCall] = []
    merged_into: dict[StreamedCall, StreamedCall] = {}
    spellings: dict[StreamedCall, str] = {}

    def repeats(text: str, call: StreamedCall) -> bool:
        if call not in spellings:
            spellings[call] = canonical_arguments(call.text)
        return canonical_arguments(text) == spellings[call]

    for call in calls:
        before = call.before and merged_into.get(call.before, call.before)
        if before is None or not _belongs_to(call, before, quirks):
            kept.append(call)
            continue
        merged_into[call] = before
        before.fragments += call.fragments
        text = call.text
        if not before.arguments.ended or (text.strip() and not repeats(text, before)):
            before.arguments.add(text)
    return kept


def _belongs_to(call: StreamedCall, before: StreamedCall, quirks: _Quirks) -> bool:
    same_index, blank = call.index == before.index, not call.text.strip()
    if not call.name:
        # Unrelated arguments at another index must not be appended to a complete call.
        return same_index or blank or call.id == before.id != "" or not before.arguments.ended
    # A closing fragment may repeat the name and add nothing.
    same_id = call.id == before.id or quirks.ids_change
    return blank and same_index and same_id and call.name == before.name
