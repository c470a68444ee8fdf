import random

import pytest

from toolbus.runs.timeline import Timeline
from toolbus.wire import events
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
