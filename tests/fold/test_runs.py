"""Conversations of many runs, cancels, limits and expiry."""

import pytest

from tests.fold.scenario import GATED, READ, WRITE, Scenario
from toolbus.fold.commands import SendSignal
from toolbus.fold.runs import MAX_QUEUED_RUNS
from toolbus.fold.state import Snapshot
from toolbus.fold.timers import timers
from toolbus.wire.base import MIB, encode
from toolbus.wire.inbox import Cancel, Delete, Lease
from toolbus.wire.signing import nonce_hash
from toolbus.wire.topics import MAX_RECORD_BYTES
from toolbus.wire.transcript import Prefix, Usage


def roles(run):
    return [entry.role for entry in run.requests[-1].transcript]


def test_a_message_waits_for_the_run_before_it_and_then_sees_its_history():
    run = Scenario()
    second = run.submit("second")
    assert len(run.requests) == 1

    run.model_replies(text="One.")
    run.model_replies(text="Two.")

    assert roles(run) == ["user", "assistant", "user"]
    assert (run.result().output, run.result(second).output) == ("One.", "Two.")


def test_a_full_queue_refuses_the_next_message_alone():
    run = Scenario()
    queued = [run.submit(str(number)) for number in range(MAX_QUEUED_RUNS + 1)]

    assert [run.result(each) for each in queued[:-1]] == [None] * MAX_QUEUED_RUNS
    assert run.result(queued[-1]).reason == "queue_full"


def test_cancel_closes_every_call_stops_its_workers_and_leaves_the_conversation_usable():
    run = Scenario()
    done, queued, reading, writing, parked = run.model_replies(READ, WRITE, READ, WRITE, GATED)
    run.returns(done)
    run.tell(Lease, reading, "reader")
    run.claim(writing, "writer")
    run.claim(parked)

    stops = [each.signal for each in run.cancel() if isinstance(each, SendSignal)]

    assert {(each.nonce, each.verdict) for each in stops} == {
        (nonce_hash("reader"), "stop"),
        (nonce_hash("writer"), "stop"),
    }
    assert run.statuses == ["ok", "cancelled", "cancelled", "unknown", "cancelled"]
    assert run.claim(queued) == "refused"
    run.submit("again")
    assert roles(run) == ["user", "assistant", "tool", "user"]


def test_cancelling_a_queued_run_leaves_the_running_one_alone():
    run = Scenario()
    second = run.submit("second")

    run.cancel(second)
    run.model_replies(text="One.")

    assert (run.result().status, run.result(second).status) == ("completed", "cancelled")
    assert len(run.requests) == 1


@pytest.mark.parametrize(
    ("limits", "reason"), [({"turns": 1}, "turn_limit"), ({"tokens": 100}, "token_limit")]
)
def test_a_limit_stops_the_run_with_a_whole_history(limits, reason):
    run = Scenario(**limits)
    (call,) = run.model_replies(READ, usage=Usage(input_tokens=90, output_tokens=10))

    run.returns(call)

    assert (run.result().status, run.result().reason) == ("stopped", reason)
    run.submit("go on")
    assert roles(run) == ["user", "assistant", "tool", "user"]


def test_the_deadline_ends_a_run_that_no_worker_takes_up():
    run = Scenario(duration=5)

    run.fire(run.run)

    assert "Limits(duration=5)" in run.result().message


def test_the_prefix_stays_pinned_until_a_caller_or_another_agent_asks():
    run = Scenario()
    prefix = Prefix(agent="agent", instructions="Be brief.", tools=())
    run.model_replies(text="One.", prefix=prefix)
    other = run.agent.model_copy(update={"name": "other"})

    for key, fields in {"same": {}, "afresh": {"repin": True}, "other": {"agent": other}}.items():
        run.submit(key, **fields)
        run.model_replies(text="Next.", prefix=prefix)

    assert [request.prefix for request in run.requests] == [None, prefix, None, None]


def test_a_failed_run_resumes_from_its_last_turn_while_it_is_the_last():
    run = Scenario()
    (call,) = run.model_replies(READ)
    run.returns(call)
    run.model_fails(retry=False)

    run.submit("retry", resumes=run.run)
    assert run.requests[-1].transcript == run.requests[-2].transcript
    run.model_replies(text="Done.")

    assert run.result(run.submit("too late", resumes=run.run)).reason == "not_resumable"


def test_a_conversation_expires_by_a_timer_and_never_during_a_run():
    run = Scenario()
    run.model_replies(text="One.")
    key = run.state.key
    early, _ = run.timer(key)
    run.now += 1
    run.submit("second")
    assert key not in [timer.id for timer in timers(run.state)]

    run.fold(early)
    run.model_replies(text="Two.")
    run.fold(early)
    assert len(run.state.transcript) == 4

    run.fire(key)
    assert run.state is None


def test_a_conversation_is_stopped_before_any_record_about_it_is_too_large():
    run = Scenario()
    while not run.result():
        writes = run.model_replies(WRITE, WRITE)
        for write in writes:
            run.claim(write)
            run.returns(write, content="é" * (MIB // 2))
            assert len(encode(Snapshot(state=run.state))) < MAX_RECORD_BYTES

    assert run.result().reason == "conversation_too_large"
    assert 5 * MIB < len(encode(run.requests[-1])) < MAX_RECORD_BYTES
    assert run.statuses == ["ok", "ok"], "the writes did happen"
    assert "left out" in run.bundle[-1].content
    assert run.result(run.submit("more", input="x" * 2 * MIB)).reason == "conversation_too_large"


def test_a_reply_that_does_not_fit_stops_the_run_and_stays_out_of_the_history():
    run = Scenario()

    run.model_replies(text="x" * 7 * MIB)

    assert run.result().reason == "conversation_too_large"
    assert len(run.state.transcript) == 1


def forget_by_deletion(run):
    run.fold(Delete(id=run.state.key, stamp=5))


def forget_by_expiry(run):
    run.cancel()
    run.fire(run.state.key)


def forget_by_later_runs(run):
    run.cancel()
    run.state.finished = ()
    run.state.snapshot_bytes = 0


@pytest.mark.parametrize("forget", [forget_by_deletion, forget_by_expiry, forget_by_later_runs])
@pytest.mark.parametrize("stamp", [7, None], ids=["from this client", "from a released client"])
def test_a_run_id_that_comes_again_has_calls_with_new_ids(forget, stamp):
    run = Scenario()
    (old,) = run.model_replies(READ)
    forget(run)

    assert run.submit("first", stamp=stamp) == run.run
    (new,) = run.model_replies(READ)
    run.returns(old, content="old")
    run.returns(new, content="new")

    assert (new.id != old.id, run.bundle[0].content) == (True, "new")


def test_records_that_version_1_may_have_folded_keep_their_ids():
    run = Scenario()
    run.legacy = True
    run.cancel()

    second = run.submit("second", stamp=7)

    assert run.model_replies(WRITE)[0].id == f"{second}-1-1-0"


def test_what_the_bus_repeats_after_a_deletion_does_not_touch_the_next_conversation():
    run = Scenario()
    run.submit("same", stamp=1)
    forget_by_deletion(run)
    earlier = [*run.log[-2:], Cancel(id=run.log[-2].id, stamp=1)]
    run.fold(earlier[0])
    assert run.state.deleted
    run.submit("same", stamp=2)
    before = run.state

    for record in earlier:
        run.fold(record)

    assert run.state == before and before.run.stamp == 2


def test_a_retry_after_an_invalid_answer_ends_with_the_user():
    run = Scenario()
    for _ in range(3):
        run.model_replies(text="No JSON.", correction="Answer in JSON.")
    assert run.result().reason == "invalid_output"

    run.submit("retry", resumes=run.run)

    assert roles(run)[-2:] == ["assistant", "user"]


def test_a_timer_that_comes_early_by_the_bus_s_clock_is_ignored():
    run = Scenario(duration=60)
    early, _ = run.timer(run.run)

    run.fold(early)
    assert run.result() is None
    run.fire(run.run)
    assert run.result().reason == "duration_limit"
