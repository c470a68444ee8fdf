"""The size of a conversation's snapshot. Nothing else in the fold counts bytes."""

from operator import is_
from typing import Any

from toolbus.fold.state import Conversation, Copyable, encode_snapshot
from toolbus.wire.base import KIB, MIB

# A snapshot and a model request must each fit in one record.
MAX_CONVERSATION_BYTES = 7 * MIB
# A full conversation may still grow by this much, so that its open calls can end in good order.
MARGIN_BYTES = 768 * KIB
MAX_GROWTH_WHEN_FULL = 384 * KIB
# A snapshot stays within this many times its last measured size and the records since, together,
# with all the copies and texts that they lead to. Should one grow too large all the same, the bus
# refuses it, and an `Abort` follows.
MOST_GROWTH_PER_BYTE = 64

_SCALARS = (str, int, float, bool, type(None))


def size_of(state: Conversation) -> int:
    return state.snapshot_bytes or len(encode_snapshot(state))


def is_within_allowance(state: Conversation, record_bytes: int) -> bool:
    """Whether the conversation is so small that the record cannot take it near the limit.

    Measuring takes longer than all the rest of folding a record, so it is then left out.
    """
    return record_bytes < (state.allowance or 0)


def use_allowance(state: Conversation, record_bytes: int) -> None:
    state.allowance, state.snapshot_bytes = (state.allowance or 0) - record_bytes, 0


def renew_allowance(state: Conversation) -> None:
    """Call it when the state has just been measured."""
    left = MAX_CONVERSATION_BYTES // MOST_GROWTH_PER_BYTE - state.snapshot_bytes
    if left > 0 or state.allowance:
        state.allowance, state.snapshot_bytes = left if left > 0 else None, 0


def growth(before: Conversation, after: Conversation) -> int:
    """By how many bytes the snapshot has grown.

    Encoding both snapshots whole would make every record cost as much as its conversation is long.
    The parts that the two states share would cancel out, so they are left out of both.
    """
    old, new = _without_shared(before, after)
    return len(encode_snapshot(new)) - len(encode_snapshot(old))


def _without_shared(old: Any, new: Any) -> tuple[Any, Any]:
    """Where a collection has shared items, one of them stays, so that the commas add up."""
    if type(old) is not type(new):
        return old, new
    if isinstance(old, Copyable):
        old, new = old.copy(), new.copy()
        olds, news = vars(old), vars(new)
        for name, value in olds.items():
            if type(value) in _SCALARS:
                continue
            if value is news[name]:
                olds[name] = news[name] = None
            else:
                olds[name], news[name] = _without_shared(value, news[name])
    elif isinstance(old, tuple):
        shared = [*map(is_, old, new), False].index(False)
        old, new = old[max(shared - 1, 0) :], new[max(shared - 1, 0) :]
    elif isinstance(old, dict):
        old, new = old.copy(), new.copy()
        both = [key for key in old if key in new]
        for key in both:
            if old[key] is new[key] and key != both[0]:
                del old[key], new[key]
            else:
                old[key], new[key] = _without_shared(old[key], new[key])
    return old, new
