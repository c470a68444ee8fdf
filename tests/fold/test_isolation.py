"""A conversation's trouble stays with it, and nobody else can cause it any."""

import pytest

from tests.fold.scenario import READ, WRITE, Delivered, Scenario
from toolbus.fold import runs, turns
from toolbus.fold.commands import FoldFailed
from toolbus.fold.size import MAX_CONVERSATION_BYTES, size_of
from toolbus.fold.state import encode_snapshot
from toolbus.wire import inbox
from toolbus.wire.agents import RunLimits
from toolbus.wire.base import KIB, MIB
from toolbus.wire.reports import Wait
from toolbus.wire.topics import MAX_RECORD_BYTES
from toolbus.wire.transcript import ModelCall, Reply, Usage

OTHER = {"tenant": "other"}


def call_agents(run, count):
    request = run.requests[-1]
    run.claim(request, "model")
    calls = [ModelCall(name="helper", arguments={"input": "Go."})] * count
    plans = [inbox.Plan(tool="helper", agent=run.agent, policy=WRITE)] * count
    run.tell(inbox.Turn, request, "model", reply=Reply(model="a:first", calls=calls), plans=plans)
    return [Delivered(id, 1, {}) for id in run.state.run.calls]


def report(run, call, number=1, tokens=0, **fields):
    spent = Usage(input_tokens=tokens)
    run.fold(inbox.ChildReport(id=call.id, number=number, spent=spent, **fields))


def wait_for_large_approvals(run, calls):
    for call in calls:
        large = {"text": "x" * MIB}
        report(run, call, waiting=[Wait(call=call.id, tool="t", arguments=large, expires_at=1)])


def test_the_approvals_of_sub_agents_count_toward_the_size():
    run = Scenario()
    calls = call_agents(run, 9)

    wait_for_large_approvals(run, calls)
    run.fire(run.run)

    assert (run.result().status, run.result().reason) == ("stopped", "conversation_too_large")
    assert len(run.events("approval_requested")) == len(run.events("approval_closed")) == 7
    assert len(encode_snapshot(run.state)) < 20 * KIB


def test_what_version_1_let_grow_too_large_is_ended_by_an_abort():
    run = Scenario()
    run.legacy = True
    wait_for_large_approvals(run, call_agents(run, 9))
    too_large = len(encode_snapshot(run.state))
    assert too_large > MAX_RECORD_BYTES
    run.legacy = False

    for _ in range(2):
        run.fold(inbox.Abort(id=run.state.key, cause="too large", snapshot_bytes=too_large))

    assert run.result().reason == "conversation_too_large"
    run.submit("go on")
    assert [entry.role for entry in run.requests[-1].transcript][-2:] == ["tool", "user"]


def test_a_history_that_cannot_be_stored_closes_its_conversation_with_the_cause():
    run = Scenario()
    run.model_replies(text="x" * MIB)

    run.fold(inbox.Abort(id=run.state.key, cause="Kafka refuses it.", snapshot_bytes=MIB))

    assert "Kafka refuses it" in run.result(run.submit("more")).message
    assert len(encode_snapshot(run.state)) < KIB


def test_a_small_turn_is_accepted_by_a_full_conversation_since_its_reads_are_on_their_way():
    run = Scenario()
    run.submit("queued", input="x" * (MAX_CONVERSATION_BYTES - size_of(run.state) - 2 * KIB))
    assert run.state.queue

    reads = run.model_replies(*[READ] * inbox.SMALL_TURN_CALLS, text="x" * 40 * KIB)
    for read in reads:
        run.returns(read)

    assert [call.status for call in run.result().calls] == ["ok"] * len(reads)
    assert run.result().reason == "conversation_too_large"


def test_a_fault_in_the_fold_fails_the_conversations_runs_and_keeps_its_history(monkeypatch):
    run = Scenario()
    run.may_fail, queued = True, run.submit("queued")
    with monkeypatch.context() as broken:
        broken.setattr(turns, "on_turn", lambda *_: 1 / 0)
        run.model_replies(text="One.")

    assert run.result().reason == run.result(queued).reason == "internal_error"
    assert sum(isinstance(each, FoldFailed) for each in run.commands) == 1
    run.submit("again")
    assert [entry.text for entry in run.requests[-1].transcript] == ["first", "again"]


def test_a_state_that_cannot_even_be_ended_is_dropped_with_a_reason(monkeypatch):
    run = Scenario()
    run.may_fail = True
    run.model_replies(READ)
    monkeypatch.setattr(runs, "bundle", lambda *_: 1 / 0)

    run.cancel()

    assert (run.result().reason, run.state) == ("internal_error", None)


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"context": OTHER}, "wrong_tenant"),
        ({"input": "x" * 7 * MIB}, "conversation_too_large"),
        ({"resumes": "some other run"}, "not_resumable"),
    ],
    ids=["tenant", "size", "retry"],
)
def test_a_refused_message_changes_nothing(fields, reason):
    run = Scenario()
    run.model_replies(text="One.")
    before = run.state
    brief = run.agent.model_copy(update={"limits": RunLimits(conversation_idle=1)})

    refused = run.submit("refused", agent=brief, **fields)

    assert (run.result(refused).reason, run.state is before) == (reason, True)


def test_a_refused_message_begins_no_conversation():
    run = Scenario()
    run.state = None

    run.submit("retry", resumes=run.run, context=OTHER)

    assert run.state is None


def test_a_name_that_is_derived_for_a_tenant_is_taken_back_from_another():
    run = Scenario()

    owner = run.submit("owner", context=OTHER, derived=True)

    assert run.result().reason == "deleted"
    assert [entry.text for entry in run.requests[-1].transcript] == ["owner"]
    assert run.result(run.submit("intruder")).reason == "wrong_tenant"
    assert run.result(owner) is None


def test_a_stopped_run_counts_all_that_its_sub_agents_had_used():
    run = Scenario(tokens=100)
    calls = call_agents(run, 3)
    report(run, calls[0], tokens=110)
    queued = run.submit("queued")
    assert run.result() is None and len(run.requests) == 1

    cancelled = inbox.Ending(reason="cancelled", text="-")
    for call in calls:
        for _ in range(2):
            report(run, call, number=2, tokens=110, ending=cancelled)

    assert (run.result().reason, run.result().usage.input_tokens) == ("token_limit", 440)
    assert run.requests[-1].id.startswith(queued)


def test_a_sub_agent_that_never_reports_does_not_keep_its_caller_from_ending():
    run = Scenario()
    call_agents(run, 1)
    began = run.now

    run.cancel()
    run.fire(run.run)

    assert (run.result().status, run.now - began) == ("cancelled", runs.USAGE_WAIT)


def test_a_cancelled_sub_agent_reports_the_reply_that_was_on_its_way():
    run = Scenario()
    run.model_replies(text="One.")
    child = run.submit("child", parent=f"{run.run}-1-1-0")
    run.claim(run.requests[-1], "model")

    run.cancel(child)
    reply = {"reply": Reply(model="a:first"), "usage": Usage(input_tokens=7)}
    run.tell(inbox.Turn, run.requests[-1], "model", **reply)

    last = [each for each in run.commands if isinstance(each, inbox.ChildReport)][-1]
    assert (last.spent.input_tokens, last.ending.reason) == (7, "cancelled")


def test_many_small_records_reach_the_limit_though_the_first_are_not_measured(monkeypatch):
    monkeypatch.setattr("toolbus.fold.size.MAX_CONVERSATION_BYTES", limit := 200 * KIB)
    run = Scenario(turns=1000)
    assert run.state.allowance
    while run.state.run:
        last_size = size_of(run.state)
        for call in run.model_replies(READ):
            run.returns(call, content="x" * KIB)

    assert run.result().reason == "conversation_too_large"
    assert limit - 4 * KIB < last_size <= limit
    assert run.state.allowance is None
