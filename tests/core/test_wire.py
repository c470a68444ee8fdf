import re

import pytest

from toolbus.wire.base import Decoder, NewerFormat, Unreadable
from toolbus.wire.ids import call_partition, portable_name, run_id
from toolbus.wire.inbox import INBOX_SHAPE, Cancel

RUN = run_id("conversation", "key")
decode = Decoder(INBOX_SHAPE)


def test_unknown_fields_are_ignored():
    assert decode(f'{{"kind": "cancel", "id": "{RUN}", "later": 1}}'.encode()) == Cancel(id=RUN)


@pytest.mark.parametrize("kind", ["cancel", "yet to be invented"])
def test_a_newer_version_is_told_apart_from_rubbish(kind):
    with pytest.raises(NewerFormat):
        decode(f'{{"v": 2, "kind": "{kind}", "id": "{RUN}"}}'.encode())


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
