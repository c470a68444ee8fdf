"""The rules about claims and leases."""

import pytest

from tests.fold.scenario import IDEMPOTENT, READ, WRITE, Scenario, policy
from toolbus.fold.timers import MAX_LAPSES, timers
from toolbus.fold.turns import MAX_MODEL_SECONDS
from toolbus.wire.inbox import Lease, Release, Turn, Undeliverable
from toolbus.wire.transcript import Reply


@pytest.fixture
def run():
    return Scenario()


def test_one_claim_at_a_time_is_granted_and_every_claim_is_answered(run):
    (write,) = run.model_replies(WRITE)

    assert [run.claim(write, nonce) for nonce in "aba"] == ["granted", "refused", "granted"]
    run.returns(write, nonce="a")
    assert run.claim(write, "c") == "refused"
    assert run.claim(run.requests[0], "d") == "refused"


def test_a_model_call_is_granted_to_one_worker(run):
    assert [run.claim(run.requests[0], nonce) for nonce in "ab"] == ["granted", "refused"]


def test_a_claim_in_a_conversation_that_does_not_exist_is_refused_and_leaves_no_state(run):
    request, run.state = run.requests[0], None

    assert run.claim(request) == "refused"
    assert run.tell(Lease, request) == "stop"
    assert run.state is None


def test_a_write_whose_lease_lapses_is_unknown_and_never_granted_again(run):
    (write,) = run.model_replies(WRITE)
    run.claim(write)

    run.lapse(write)

    assert run.statuses == ["unknown"]
    assert "may or may not have taken effect" in run.bundle[0].content
    assert run.claim(write, "another") == "refused"
    assert run.resent == []


def test_after_a_writes_grant_only_its_nonce_can_answer(run):
    (write,) = run.model_replies(WRITE)
    run.claim(write, "holder")

    run.returns(write, "ok", "forged", nonce="other")
    run.returns(write, "invalid", "from a newer replica", nonce=None)
    run.returns(write, "ok", "real", nonce="holder")

    assert [result.content for result in run.bundle] == ["real"]


@pytest.mark.parametrize(
    ("outcome", "status"),
    [
        ("error", "error"),
        ("crashed", "unknown"),
        ("timeout", "unknown"),
        ("interrupted", "unknown"),
    ],
)
def test_only_a_writes_own_refusal_counts_as_a_failure(run, outcome, status):
    (write,) = run.model_replies(WRITE)
    run.claim(write)

    run.returns(write, outcome)

    assert run.statuses == [status]


def test_a_late_result_is_reported_and_reopens_nothing(run):
    (write,) = run.model_replies(WRITE)
    run.claim(write)
    run.lapse(write)
    before = run.state

    run.returns(write, content="charged")

    assert run.state == before
    assert [(e.call, e.summary) for e in run.events("late_result")] == [(write.id, "charged")]


def test_a_release_frees_a_write_and_voids_the_old_claim(run):
    (write,) = run.model_replies(WRITE)
    run.claim(write, "quitter")

    run.tell(Release, write, "stranger")
    assert run.resent == []
    run.tell(Release, write, "quitter")

    assert run.claim(write, "quitter") == "refused"
    assert run.claim(run.resent[0], "next") == "granted"
    run.returns(run.resent[0], nonce="next")
    assert run.events("call_finished")[0].report.attempts == 1


def test_a_release_that_overtakes_its_claim_still_frees_the_call(run):
    (write,) = run.model_replies(WRITE)

    run.tell(Release, write)

    assert run.claim(write) == "refused"
    assert run.claim(run.resent[0], "next") == "granted"


@pytest.mark.parametrize(
    ("catalog", "executor"), [(READ, WRITE), (WRITE, READ), (IDEMPOTENT, WRITE)]
)
def test_the_stricter_view_of_a_tool_wins(run, catalog, executor):
    (call,) = run.model_replies(catalog)
    run.claim(call, policy=executor)

    run.lapse(call)

    assert run.statuses == ["unknown"]


def test_an_idempotent_write_is_retried_but_stays_in_doubt_until_it_succeeds(run):
    first, second = run.model_replies(IDEMPOTENT, IDEMPOTENT)
    for call, ending in [(first, "ok"), (second, "error")]:
        run.claim(call)
        run.lapse(call)
        assert run.claim(run.resent[-1], "again") == "granted"
        run.returns(run.resent[-1], ending, nonce="again")

    assert run.statuses == ["ok", "unknown"]


def test_a_retry_is_refused_by_a_release_of_the_tool_that_is_not_idempotent(run):
    (call,) = run.model_replies(IDEMPOTENT)
    run.claim(call)
    run.lapse(call)

    assert run.claim(run.resent[0], "again", policy=WRITE) == "refused"
    assert run.statuses == ["unknown"]


def test_a_lapse_takes_two_timers_with_no_renewal_between(run):
    (write,) = run.model_replies(WRITE)
    run.claim(write)

    first, _ = run.timer(write.id)
    run.fold(first)
    run.fold(first)
    second, _ = run.timer(write.id)
    run.tell(Lease, write)
    run.fold(second)
    run.fire(write.id)

    assert run.events("call_finished") == []
    run.fire(write.id)
    assert run.statuses == ["unknown"]


def test_a_second_timer_that_an_outage_held_up_gives_the_worker_one_more_wait(run):
    (write,) = run.model_replies(WRITE)
    run.claim(write)
    run.fire(write.id)

    run.now += 60
    run.fire(write.id)

    assert run.events("call_finished") == []
    run.now += 60
    run.fire(write.id)
    assert run.statuses == ["unknown"]


def test_a_lease_timer_runs_from_when_it_is_read_and_not_from_the_log(run):
    (write,) = run.model_replies(WRITE)
    run.claim(write)

    assert [wake.at for timer, wake in timers(run.state).items() if timer.id == write.id] == [None]


def test_a_repeated_claim_keeps_an_unseen_grant_alive(run):
    (write,) = run.model_replies(WRITE)
    run.claim(write)
    run.fire(write.id)

    run.claim(write)
    run.fire(write.id)

    assert run.events("call_finished") == []


def test_a_lasting_read_is_retried_when_its_lease_lapses_even_with_no_retries(run):
    (read,) = run.model_replies(policy("read"))
    assert run.tell(Lease, read, "a") is None
    assert run.tell(Lease, read, "b") == "stop"

    run.lapse(read)
    run.returns(run.resent[0])

    assert run.statuses == ["ok"]


def test_a_call_that_kills_every_executor_is_given_up(run):
    (read,) = run.model_replies(READ)
    for _ in range(MAX_LAPSES):
        call = run.resent[-1] if run.resent else read
        run.tell(Lease, call)
        run.lapse(call)

    assert run.statuses == ["error"]


def test_a_lease_cannot_start_a_write(run):
    (write,) = run.model_replies(WRITE)

    assert run.tell(Lease, write) == "stop"
    assert run.claim(write, "proper") == "granted"


def test_an_executor_that_renews_past_the_timeout_is_stopped(run):
    (write,) = run.model_replies(WRITE)
    run.claim(write)

    assert run.tell(Lease, write, elapsed=WRITE.timeout) is None
    assert run.tell(Lease, write, elapsed=WRITE.timeout + 11) == "stop"
    assert run.statuses == ["unknown"]


def test_the_aggregator_publishes_the_calls_of_a_worker_that_died_after_its_turn(run):
    answered, claimed, unsent = run.model_replies(READ, WRITE, READ, published=False)
    run.returns(answered)
    run.claim(claimed)

    run.lapse(run.requests[0])

    assert [call.id for call in run.resent] == [unsent.id]
    assert len(run.requests) == 1


def test_a_model_call_is_made_again_when_its_worker_is_lost_and_the_old_reply_is_ignored(run):
    first = run.requests[0]
    run.claim(first, "lost")
    run.lapse(first)
    run.claim(run.requests[1], "model")

    run.tell(Turn, first, "lost", reply=Reply(model="a:first", text="stale"))
    run.model_replies(text="fresh")

    assert run.result().output == "fresh"


def test_queued_work_is_never_retried(run):
    assert [timer.id for timer in timers(run.state)] == [run.run]
    (read,) = run.model_replies(READ)
    sent_at = run.now

    run.fire(read.id)

    assert run.now == sent_at + READ.queue_timeout
    assert (run.statuses, run.resent) == (["timeout"], [])


def test_an_attempts_clock_starts_when_it_starts(run):
    (write,) = run.model_replies(WRITE)
    queue_timer, _ = run.timer(write.id)
    run.now += WRITE.queue_timeout - 1
    run.claim(write)

    run.fold(queue_timer)
    run.tell(Lease, write, elapsed=2)
    run.returns(write)

    assert run.statuses == ["ok"]


def test_work_that_can_never_be_sent_fails(run):
    (read,) = run.model_replies(READ)
    run.tell(Undeliverable, read, None, cause="no such topic")
    run.tell(Undeliverable, run.requests[1], None, cause="too large")

    assert "no such topic" in run.bundle[0].content
    assert run.result().reason == "undeliverable"


def test_any_granted_attempt_of_an_idempotent_write_may_succeed(run):
    (write,) = run.model_replies(IDEMPOTENT)
    run.claim(write, "slow")
    run.lapse(write)
    run.claim(run.resent[0], "second")

    run.returns(write, "ok", "forged", nonce="never granted")
    run.returns(write, "error", "too late to fail", nonce="slow")
    run.returns(write, "ok", "real", nonce="slow")

    assert [(result.status, result.content) for result in run.bundle] == [("ok", "real")]
    assert run.events("call_finished")[0].report.attempts == 2


def test_the_lease_of_a_model_call_is_capped(run):
    request = run.requests[0]
    run.claim(request)

    assert run.tell(Lease, request, elapsed=MAX_MODEL_SECONDS) is None
    assert run.tell(Lease, request, elapsed=MAX_MODEL_SECONDS + 1) == "stop"
    assert len(run.requests) == 2


def test_an_inquiry_grants_no_lease_and_counts_each_lost_worker_once(run):
    (call,) = run.model_replies(READ)
    looks = 1

    for number in range(2 * MAX_LAPSES):
        latest = (run.resent or [call])[-1]
        verdicts = {run.claim(latest, str(number), inquiry="redelivered") for _ in range(2)}
        assert len(verdicts) == 1
        looks += verdicts == {"granted"}

    assert (looks, run.events("call_started")) == (MAX_LAPSES, [])
    assert run.events("call_finished")[0].report.reason == "executor_lost"
