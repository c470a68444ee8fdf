"""Checks the promises against what the tools, the model and the client saw, and the logs."""

from collections import Counter, defaultdict
from itertools import pairwise

from toolbus.core.fold import step
from toolbus.core.snapshots import CHECKPOINT, Snapshot, SnapshotIndex
from toolbus.wire.base import Decoder, encode
from toolbus.wire.events import EventBatch
from toolbus.wire.ids import conversation_key
from toolbus.wire.inbox import INBOX_SHAPE
from toolbus.wire.transcript import Bundle, Reply

read_inbox, read_events = Decoder(INBOX_SHAPE), Decoder(EventBatch)


def judge(world, results, cancelled=(), approved=()):
    assert not world.broker.records("dead-letters")
    one_answer_and_one_bundle(world, results)
    no_run_lost(results, cancelled)
    at_most_once(world, results, approved)
    events_tell_one_story(world, results)
    snapshots_match_the_log(world)


def one_answer_and_one_bundle(world, results):
    reported = {call.id: call.status for result in results for call in result.calls}
    told = {}
    for prompt in world.evidence.prompts:
        for entry, following in pairwise([*prompt.transcript, None]):
            asked = entry.calls if isinstance(entry, Reply) else ()
            answers = following.results if isinstance(following, Bundle) else ()
            assert [call.name for call in asked] == [each.tool for each in answers], "a bad bundle"
            for call, answer in zip(asked, answers, strict=True):
                assert told.setdefault(answer.call, answer) == answer, "two answers to one call"
                assert reported[answer.call] == answer.status
                assert answer.status != "ok" or answer.content == call.arguments["token"]


def no_run_lost(results, cancelled):
    for result in results:
        if result.id in cancelled and result.status == "cancelled":
            continue
        assert result.status == "completed", result
        for call in result.calls:
            # A call that was dropped would end as a timeout.
            allowed = {"ok": {"ok"}, "refuse": {"error"}, "crash": set()}[call.arguments["then"]]
            allowed |= {"unknown"} if call.tool != "look" else set()
            allowed |= {"denied"} if call.tool == "wire" else set()
            allowed |= (
                {"error"} if (call.tool, call.arguments["then"]) == ("look", "crash") else set()
            )
            assert call.status in allowed, call


def at_most_once(world, results, approved):
    reports = {call.id: call for result in results for call in result.calls}
    done = Counter(call for _, _, call in world.evidence.effects)
    once = Counter(token for tool, token, _ in world.evidence.effects if tool != "upsert")
    assert max(once.values(), default=0) <= 1, f"a write was done twice: {once}"
    for id in done:
        assert reports[id].status in ("ok", "unknown"), f"it happened: {reports[id]}"
        assert reports[id].tool != "wire" or id in approved, f"nobody approved {reports[id]}"
    for report in reports.values():
        if report.status == "ok" and report.tool != "look":
            assert done[report.id], f"it never happened: {report}"


def events_tell_one_story(world, results):
    """Every owner of a partition, a frozen former one too, must say the same under each number."""
    stories = defaultdict(dict)
    for record in world.broker.records("events"):
        for event in read_events(record.value).events:
            if event.seq:
                assert stories[event.run].setdefault(event.seq, event) == event
    for result in results:
        story = stories[result.id]
        assert sorted(story) == list(range(1, len(story) + 1)), "a gap in a run's events"
        assert story[len(story)].result == result
        finished = [e.report.id for e in story.values() if e.type == "call_finished"]
        assert sorted(finished) == sorted(call.id for call in result.calls)


def snapshots_match_the_log(world):
    """A restore at any moment must give what folding the whole inbox gives."""
    for partition, log in world.broker.logs.items():
        if partition.topic != "inbox":
            continue
        states, history = {}, defaultdict(dict)
        for delivery in log:
            record = read_inbox(delivery.value)
            key = conversation_key(record.id)
            before = states.get(key)
            states[key], _ = step(before, record, delivery.at, partition.number)
            if states[key] is not before:
                history[key][delivery.offset] = states[key]
        index = SnapshotIndex()
        for written in world.broker.logs[partition._replace(topic="snapshots")]:
            name, _, offset = written.key.partition("@")
            if written.value and name != CHECKPOINT:
                assert written.value == encode(Snapshot(state=history[name][int(offset)]))
            index.add(written.key, written.value, written.at)
            _check_restorable(index.latest(), history)


def _check_restorable(latest, history):
    checkpoint = latest[CHECKPOINT].offset if CHECKPOINT in latest else 0
    for key, versions in history.items():
        needed = max((offset for offset in versions if offset < checkpoint), default=None)
        if needed is not None and (key in latest or versions[needed] is not None):
            assert key in latest and latest[key].offset >= needed, "a checkpoint passed a snapshot"
