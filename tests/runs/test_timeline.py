import random

import pytest

from toolbus.bus import Delivery, Partition
from toolbus.runs.follower import RunFollower
from toolbus.runs.timeline import Timeline
from toolbus.wire import events
from toolbus.wire.base import encode
from toolbus.wire.transcript import Usage

RUN = {"run": "run", "at": 0, "turn": 1}
NUMBERED = [
    events.TurnStarted(**RUN, seq=1, attempt=1, model="m"),
    events.TurnRetrying(**RUN, seq=2, attempt=1, reason="connection", message="", delay=0),
    events.TurnStarted(**RUN, seq=3, attempt=2, model="m"),
    events.TurnFinished(**RUN, seq=4, text="abcdef", usage=Usage(), streamed=True),
]
DELTAS = [
    events.TextDelta(**RUN, seq=0, attempt=attempt, offset=offset, text=text)
    for attempt, offset, text in [
        (1, 0, "XY"),
        (1, 2, "Z"),
        (2, 0, "ab"),
        (2, 2, "cd"),
        (2, 4, "ef"),
    ]
]


@pytest.mark.parametrize("seed", range(3))
def test_a_reader_that_discards_on_retry_gets_the_text_whatever_is_lost_or_overtaken(seed):
    dice = random.Random(seed)
    for _ in range(200):
        arrivals = NUMBERED * 2 + dice.choices(DELTAS, k=dice.randrange(12))
        dice.shuffle(arrivals)
        timeline, text = Timeline(), ""
        for event in arrivals:
            timeline.add(event)

        for event in timeline.events:
            if event.type == "text_delta":
                text += event.text
            elif event.type == "turn_retrying":
                text = ""

        assert text == "abcdef"
        assert [event for event in timeline.events if event.seq] == NUMBERED
        assert timeline.events[-1] == NUMBERED[-1]


async def test_text_that_overtakes_the_first_event_of_a_followed_run_is_not_lost():
    async def no_history(run, end):
        return []

    def record(topic, *batch):
        value = encode(events.EventBatch(events=batch))
        return Delivery(partition=Partition(topic, 0), offset=0, key="run", value=value, at=0)

    run = {"run": "run", "at": 0, "stamp": 7}
    first = events.RunSubmitted(**run, seq=1, conversation="c", agent="a", input="", context={})
    started = events.TurnStarted(**run, seq=2, turn=1, attempt=1, model="m")
    text = events.TextDelta(**run, seq=0, turn=1, attempt=1, offset=0, text="Hm")
    follower = RunFollower("run", no_history)
    await follower.look_up()

    follower.note(record("deltas", text))
    follower.note(record("events", first, started))
    follower.close()

    followed = follower.events()
    assert [await anext(followed) for _ in range(3)] == [first, started, text]
