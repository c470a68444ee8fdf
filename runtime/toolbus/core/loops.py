"""Noticing that a model makes the same call again and again."""

from collections.abc import Sequence

from toolbus.wire.transcript import Entry, ModelCall, Reply, UserMessage

WARN_AFTER = 2


def repeats(calls: Sequence[ModelCall], transcript: Sequence[Entry], per_turn: int) -> list[int]:
    """For each call, how many earlier turns of the run made it.

    A call beyond a turn's limit does not count, as the model was told to make it again.
    """
    counts = [0] * len(calls)
    asked = [(call.name, call.arguments) for call in calls]
    for entry in reversed(transcript):
        if isinstance(entry, UserMessage) and not entry.correction:
            break
        if isinstance(entry, Reply):
            made = [(call.name, call.arguments) for call in entry.calls[:per_turn]]
            counts = [count + (call in made) for count, call in zip(counts, asked, strict=True)]
    return counts
