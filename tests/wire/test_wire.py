import json
import re

import pytest

from toolbus.runs.timeline import Timeline
from toolbus.wire.base import Decoder, NewerFormat, Unreadable
from toolbus.wire.events import read_events
from toolbus.wire.ids import (
    call_id,
    call_partition,
    is_call,
    nesting_of,
    portable_name,
    run_id,
    stamp_of,
    turn_id,
)
from toolbus.wire.inbox import INBOX_SHAPE, Cancel, read_inbox

RUN = run_id("conversation", "key")
decode = Decoder(INBOX_SHAPE)


def test_unknown_fields_are_ignored():
    assert decode(f'{{"kind": "cancel", "id": "{RUN}", "later": 1}}'.encode()) == Cancel(id=RUN)


@pytest.mark.parametrize("kind", ["cancel", "yet to be invented"])
def test_a_newer_version_is_told_apart_from_rubbish(kind):
    with pytest.raises(NewerFormat):
        decode(f'{{"v": 3, "kind": "{kind}", "id": "{RUN}"}}'.encode())


@pytest.mark.parametrize(
    "data", [None, b"", b"\xff", b"[]", b"[" * 10_000, b'{"kind": "cancel", "id": "../x"}']
)
def test_rubbish_is_unreadable(data):
    with pytest.raises(Unreadable):
        decode(data)


def test_ids_are_part_of_the_stored_format():
    assert RUN == "8b34dbc2c05eb4d7e25d-c625684093a5"


def test_names_become_portable_without_colliding():
    names = ["a_b", "a.b", "a/b", "a:b", "9a", "-a", "x" * 64, "x" * 65, "x" * 66]
    portable = [portable_name(name) for name in names]

    assert all(re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,63}", name) for name in portable)
    assert len(set(portable)) == len(names)
    assert portable[0] == "a_b"


def test_one_turns_calls_spread_evenly_over_the_partitions():
    assert sorted(call_partition(f"{RUN}-1-1-{n}", 4) for n in range(8)) == [0, 0, 1, 1, 2, 2, 3, 3]


def test_the_stamp_of_any_id_can_be_read():
    for stamp in (0, 42):
        turn = turn_id(RUN, stamp, 3)
        call = call_id(turn, 1, 0)
        ids = [turn, call, f"{call}-1-0"]

        assert [stamp_of(id) for id in ids] == [stamp] * 3
        assert [is_call(id) for id in ids] == [False, True, True]
        assert [nesting_of(id) for id in ids[1:]] == [0, 1]


def test_a_record_that_a_snapshot_could_not_hold_is_unreadable():
    def step_nesting(depth):
        arguments = '{"a":' * depth + "1" + "}" * depth
        calls = f'[{{"name": "t", "arguments": {arguments}}}]'
        return f'{{"kind": "step", "id": "{RUN}", "attempt": 1, "calls": {calls}}}'.encode()

    assert read_inbox(step_nesting(100)).kind == "step"
    with pytest.raises(Unreadable, match="nests deeper"):
        read_inbox(step_nesting(190))


def test_an_unknown_event_costs_neither_its_batch_nor_a_number():
    def event(type, seq):
        return {"type": type, "run": RUN, "seq": seq, "at": 1, "call": "c", "attempts": 1}

    events = [event("call_started", 1), event("new", 0), event("new", 2), event("call_started", 3)]
    timeline = Timeline()

    for each in read_events(json.dumps({"events": [*events, 7], "added": events[1:2]}).encode()):
        timeline.add(each)

    assert [each.seq for each in timeline.events] == [1, 3]
