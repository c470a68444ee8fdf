"""The loop check's count: how often a run has made the same call without getting anywhere."""

import re
from collections.abc import Sequence
from itertools import zip_longest

from toolbus.fold import texts
from toolbus.wire.transcript import Bundle, CallOutput, Entry, ModelCall, Reply, UserMessage

# The part of a stored result's reference that differs even when the result is the same.
_VARYING_REFERENCE = re.compile(r'(?<=reference ")(r[0-9a-f]{16}|b[0-9a-f]{11})')

Turn = list[tuple[ModelCall, CallOutput | None]]


def count_repeats(
    calls: Sequence[ModelCall], transcript: Sequence[Entry], per_turn: int
) -> list[int]:
    """For each call, how many earlier turns of the run made it since it last made progress.

    A call beyond a turn's limit does not count, as the model was told to make it again.
    """
    turns = [turn[:per_turn] for turn in _turns_of_run(transcript)]
    return [_count(call, turns) for call in calls]


def _turns_of_run(transcript: Sequence[Entry]) -> list[Turn]:
    """The turns that made calls, oldest first."""
    turns: list[Turn] = []
    results: Sequence[CallOutput] = ()
    for entry in reversed(transcript):
        if isinstance(entry, UserMessage) and not entry.correction:
            break
        if isinstance(entry, Reply) and entry.calls:
            turns.append(list(zip_longest(entry.calls, results)))
        results = entry.results if isinstance(entry, Bundle) else ()
    return turns[::-1]


def _count(call: ModelCall, turns: Sequence[Turn]) -> int:
    """A call has made progress when other work came before it, and its result then changed."""
    count, last_result, worked = 0, None, False
    for turn in turns:
        same = [
            got for made, got in turn if (made.name, made.arguments) == (call.name, call.arguments)
        ]
        if not same:
            worked = True
            continue
        result = _comparable(same[0]) or last_result
        count = 1 if worked and result != last_result else count + 1
        last_result, worked = result, False
    return count


def _comparable(result: CallOutput | None) -> object:
    """None for a call that got the warning in place of a result."""
    if result is None or result.content == texts.LOOP_WARNING:
        return None
    return (result.status, _VARYING_REFERENCE.sub("", result.content), result.attachments)
