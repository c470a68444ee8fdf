"""What the loop check takes for a repeat."""

import pytest

from toolbus.fold.texts import LOOP_WARNING, preview
from toolbus.roles.model_worker.repeats import count_repeats
from toolbus.testing import call
from toolbus.wire.transcript import Bundle, CallOutput, Reply, UserMessage


def turns(*made):
    for tool, result in made:
        yield Reply(model="m", calls=[call(tool)])
        yield Bundle(results=[CallOutput(call="", tool=tool, status="ok", content=result)])


def stored(time, digest):
    return preview(b"same start", f"b{time * 11}{digest * 24}")


EDIT = ("edit", "done")


@pytest.mark.parametrize(
    ("made", "count"),
    [
        ([("test", "3 fail"), EDIT, ("test", "2 fail"), EDIT, ("test", "1 fails"), EDIT], 1),
        ([("test", "3 fail"), EDIT, ("test", "3 fail"), EDIT], 2),
        ([("test", "receipt 1"), ("test", "receipt 2")], 2),
        ([("test", "3 fail"), EDIT, ("test", "3 fail"), EDIT, ("test", LOOP_WARNING), EDIT], 3),
        ([("test", stored("1", "a")), EDIT, ("test", stored("2", "a")), EDIT], 2),
        ([("test", stored("1", "a")), EDIT, ("test", stored("2", "b")), EDIT], 1),
    ],
)
def test_only_other_work_and_a_changed_result_together_are_progress(made, count):
    assert count_repeats([call("test")], [UserMessage(text="Go."), *turns(*made)], 64) == [count]
