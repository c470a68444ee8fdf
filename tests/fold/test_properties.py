"""What holds for the fold whatever valid records it is given."""

import copy
import random
from collections import Counter
from dataclasses import replace

import pytest

from tests.fold.scenario import GATED, IDEMPOTENT, READ, WORKER, WRITE
from toolbus.fold import history, runs, size
from toolbus.fold.commands import FoldFailed, StoreBlob
from toolbus.fold.draft import Place
from toolbus.fold.state import Snapshot, encode_snapshot
from toolbus.fold.step import step
from toolbus.fold.timers import timers
from toolbus.wire import inbox
from toolbus.wire.agents import AgentSpec, ModelSpec, RunLimits, RunOptions
from toolbus.wire.base import Value, encode
from toolbus.wire.events import RunFinished, RunRepeated, RunSubmitted
from toolbus.wire.history import History, Past, Segment, Summary, extend_chain
from toolbus.wire.ids import blob_folder, conversation_key, run_id
from toolbus.wire.reports import Wait
from toolbus.wire.tools import Route
from toolbus.wire.transcript import ModelCall, Prefix, Reply, Usage, UserMessage

pytestmark = pytest.mark.slow

LIMIT, MARGIN = 30_000, 30_000
HUGE = 1.7e308
RUNS = [run_id("conversation", str(number)) for number in range(40)]


class Records:
    """Draws records that are mostly about the work that is open, and otherwise arbitrary."""

    def __init__(self, seed):
        self._dice = random.Random(seed)
        self.pick, self.chance = self._dice.choice, lambda share: self._dice.random() < share

    def text(self):
        return self.pick(["", "a", 'é"\n\0', "x" * 600] * 4 + ["😀" * 2000, "y" * 40_000])

    def arguments(self):
        return self.pick([{}, {"input": self.text()}, {"input": 1}, {"n": [None, 1.5, {}]}])

    def seconds(self):
        return self.pick([0.001, 5, 3600, HUGE])

    def usage(self):
        return Usage(input_tokens=self.pick([0, 7, 10**30]), cost=self.pick([None, 0.5]))

    def some(self, draw, counts=(0, 1, 1, 2, 3)):
        return tuple(draw() for _ in range(self.pick(counts)))

    def agent(self):
        waits = {
            name: self.seconds() for name in ("duration", "approval_wait", "conversation_idle")
        }
        limits = RunLimits(turns=self.pick([1, 50]), tokens=self.pick([None, None, 20]), **waits)
        fallbacks = self.some(lambda: ModelSpec(name="b:second"), (0, 1))
        model = ModelSpec(name="a:first")
        return AgentSpec(name=self.pick("ab"), model=model, fallbacks=fallbacks, limits=limits)

    def policy(self):
        policy = self.pick([READ, WRITE, IDEMPOTENT, GATED])
        return policy.model_copy(update={"queue_timeout": self.seconds()})

    def call(self):
        return ModelCall(name="tool", arguments=self.arguments())

    def plan(self):
        where = self.pick(
            [{"route": Route(topic="tool.tool", partitions=1), "policy": self.policy()}] * 4
            + [{"agent": self.agent(), "policy": self.policy()}] * 2
            + [{"handoff": self.agent(), "policy": self.policy()}]
            + [{"external": True, "policy": self.policy()}]
            + [{"answer": self.text() or "-", "refusal": self.pick([None, "blocked"])}]
        )
        return inbox.Plan(tool="tool", arguments=self.pick([None, self.arguments()]), **where)

    def ending(self):
        return self.pick([None] * 4 + [inbox.Ending(reason=self.pick([None, "x"]), text="end")])

    def entry(self):
        return self.pick(
            [UserMessage(text=self.text()), Reply(model="imported:", text=self.text())]
        )

    def compacted(self, **about):
        summary = self.pick([None, Summary(text=self.text())])
        number, start = self.pick((1, 2)), self.pick((0, 1))
        return inbox.Compacted(
            number=number, usage=self.usage(), summary=summary, start=start, **about
        )

    def about_forks(self, key):
        tail = Segment(before=Past(), marks=({},), entries=(UserMessage(text="Forked."),))
        copied = History(folder=blob_folder(key, self.pick([0, 10**9])), tail=tail)
        asked = {"id": key, "nonce": self.pick("xy"), "tenant": self.pick([None, "other"])}
        adopt = inbox.Adopt(history=copied, idle=self.seconds(), **asked)
        return self.pick([inbox.Query(**asked), inbox.Fork(to=key, **asked), adopt, adopt])

    def message(self):
        return inbox.Message(
            id=self.pick(RUNS),
            conversation="conversation",
            agent=self.agent(),
            input=self.text(),
            context=self.pick([{}] * 5 + [{"tenant": "other"}]),
            resumes=self.pick(RUNS) if self.chance(0.1) else None,
            parent=f"{RUNS[0]}-1-1-0" if self.chance(0.2) else None,
            stamp=self.pick([None, 1, 2, 3]),
            derived=self.chance(0.05),
            repin=self.chance(0.1),
            history=self.some(self.entry, (0,) * 5 + (1, 3)) or None,
            if_busy=self.pick([None] * 3 + ["steer"] * 3 + ["interrupt", "reject"]),
            options=self.pick([None] * 3 + [RunOptions(instructions=self.text(), tools=("t*",))]),
            limits=self.pick([None] * 3 + [{"turns": 3, "duration": self.seconds()}]),
        )

    def turn(self, **about):
        calls = self.some(self.call)
        return inbox.Turn(
            reply=Reply(model="a:first", text=self.text(), calls=calls),
            plans=tuple(self.plan() for _ in calls),
            stop=self.pick(["done"] * 6 + ["paused", "truncated", "refused"]),
            usage=self.usage(),
            prefix=self.pick([None, *[Prefix(agent="a", instructions="", tools=())] * 3]),
            correction=self.pick([None, None, "Again."]),
            guarded=self.some(lambda: UserMessage(text="-"), (0, 0, 0, 1, 5)) or None,
            halt=self.ending() if self.chance(0.3) else None,
            **about,
        )

    def report(self, work):
        about = {
            "id": work.id,
            "attempt": work.attempt if self.chance(0.9) else self.pick([-1, 0, 1, 2]),
            "nonce": work.nonce if work.nonce and self.chance(0.8) else self.pick("abc"),
        }
        arguments = getattr(work, "arguments", None)
        outcome = self.pick(["ok"] * 4 + ["error", "invalid", "crashed", "timeout", "interrupted"])
        reader = {"reads_views": self.chance(0.8)}
        elapsed = self.pick([0, 2, -HUGE, HUGE])
        failure = {
            "reason": self.pick(["x", "bad_request", "context_overflow", "input_blocked"]),
            "message": "-",
        }
        failure |= {"blocked": self.pick([None, *self.joined])}
        job = inbox.StartedJob(timeout=self.seconds(), is_guarded=self.chance(0.5))
        failure |= {"retry": self.chance(0.5), "retry_after": self.pick([None, self.seconds()])}
        return self.pick(
            [lambda: inbox.Claim(worker=WORKER, arguments=arguments, **reader, **about)] * 6
            + [lambda: self.turn(**about)] * 6
            + [lambda: inbox.Result(outcome=outcome, content=self.text(), **about)] * 3
            + [lambda: inbox.Result(outcome="ok", job=job, **about)] * 2
            + [lambda: self.answer(work.id)] * 4
            + [lambda: inbox.Screened(plans=self.some(self.plan, (1, 1, 2)), **about)] * 3
            + [
                lambda: inbox.Claim(worker=WORKER, inquiry="redelivered", **about),
                lambda: inbox.Claim(worker=WORKER, policy=READ, arguments=arguments, **about),
                lambda: inbox.Lease(worker=WORKER, elapsed=elapsed, **about),
                lambda: inbox.Release(**about),
                lambda: self.compacted(**about),
                lambda: inbox.Published(**about),
                lambda: inbox.Undeliverable(cause=self.text(), **about),
                lambda: inbox.TurnFailed(tried=self.chance(0.8), **failure, **about),
                lambda: inbox.StepReport(calls=(self.call(),), state=self.text(), **about),
                lambda: inbox.StepReport(calls=(self.call(),), **about),
                lambda: self.child_report(work.id),
                lambda: self.child_report(work.id),
            ]
        )()

    def answer(self, id):
        sent = {"id": id, "nonce": self.pick("abcdefgh")}
        result = inbox.OutsideResult(content=self.text() or "-", is_error=self.chance(0.2))
        edit = self.pick([None, self.arguments()])
        decision = inbox.Decision(approve=self.chance(0.8), arguments=edit, **sent)
        return self.pick([decision, inbox.Resolution(result=result, **sent)])

    def child_report(self, id):
        def approval():
            call = f"{RUNS[1]}-1-1-{self.pick('012')}"
            kind = self.pick(["approval", "job"])
            return Wait(kind=kind, call=call, tool="t", arguments=self.arguments(), expires_at=1)

        number, waiting = self.pick(range(6)), self.some(approval)
        return inbox.ChildReport(
            id=id, number=number, spent=self.usage(), waiting=waiting, ending=self.ending()
        )

    def next(self, state):
        run, key = state and state.run, conversation_key(RUNS[0])
        self.joined = [each.id for each in run.joined] if run else []
        if self.chance(0.03 if state else 0.2):
            return self.about_forks(key)
        if not state or self.chance(0.06 if run else 0.8):
            return self.message()
        if run and run.awaited and self.chance(0.7):
            return self.child_report(self.pick(run.awaited)[0])
        if (
            run
            and (work := [*filter(None, [run.open_turn]), *run.calls.values()])
            and self.chance(0.9)
        ):
            return self.report(self.pick(work))
        if (armed := list(timers(state))) and self.chance(0.7):
            return inbox.TimerFired(**self.pick(armed)._asdict())
        id = run.id if run and self.chance(0.6) else self.pick([key, *RUNS])
        aborts = [inbox.Abort(id=id, cause="-", snapshot_bytes=n) for n in (None, 1, LIMIT)]
        return self.pick([inbox.Cancel(id=id)] * 4 + [inbox.Delete(id=key, stamp=1), *aborts])


def is_refused(record, commands):
    if not isinstance(record, inbox.Message) or record.derived:
        return False
    ends = [each for each in commands if isinstance(each, RunFinished) and each.run == record.id]
    is_repeat = any(isinstance(each, RunRepeated) for each in commands)
    return is_repeat or any(end.seq == 2 and not end.result.turns for end in ends)


def check_references(state, blobs):
    """All that the state names was stored in its folder, and adds up to what it says."""
    positions = [mark.position for mark in state.marks]
    assert positions == sorted(positions) and max(positions, default=0) <= history.length(state)
    past, marks = state.past, list(state.marks)
    while past.segment:
        segment = Segment.model_validate_json(blobs[state.folder, past.segment])
        assert (segment.end, extend_chain(segment.before.chain, segment.entries)) == (
            past.length,
            past.chain,
        )
        assert all(mark.prefix for mark in segment.marks if mark.agent)
        past, marks = segment.before, [*segment.marks, *marks]
    assert past == Past()
    for reference in (each for mark in marks for each in (mark.prefix, mark.summary) if each):
        assert (state.folder, reference) in blobs


def fold_arbitrary_records(seed):
    records, state, now, seen = Records(seed), None, 1000.0, Counter()
    open_runs, blobs = set(), {}
    for position in range(150):
        record = inbox.read_inbox(encode(records.next(state)))
        now += records.pick([0, 0.01, 10, 4000])
        place = Place(0, position, now, stores_blobs=seed % 3 > 0, record_bytes=len(encode(record)))
        before, untouched = state, copy.deepcopy(state)
        state, commands = step(before, record, place)

        assert [each.error for each in commands if isinstance(each, FoldFailed)] == []
        assert before == untouched, "the fold is pure"
        if is_refused(record, commands):
            # Only a rejection is remembered, by its stamp.
            assert state == before or replace(state, stamps=before.stamps) == before
            assert state == before or record.if_busy == "reject"
            seen["refused"] += 1
        snapshot = encode_snapshot(state)
        assert Snapshot.model_validate_json(snapshot).state == state
        restored = Snapshot.model_validate_json(encode_snapshot(before)).state
        replayed = step(restored, record, place)
        assert replayed == (state, commands), "a replay differs"
        assert encode_snapshot(replayed[0]) == snapshot, "a replay is stored differently"
        blobs |= {(c.folder, c.reference): c.data for c in commands if isinstance(c, StoreBlob)}
        if state:
            check_references(state, blobs)
            assert size.size_of(state) == len(snapshot) <= LIMIT + MARGIN
            assert timers(state) or state.run.parked_since, "nothing will ever move it on"
        for command in commands:
            if isinstance(command, Value):
                assert type(command).model_validate_json(encode(command)) == command
            if isinstance(command, RunSubmitted):
                open_runs.add(command.run)
            elif isinstance(command, RunFinished):
                open_runs.remove(command.run)
                seen[command.result.reason] += 1
            seen[type(command).__name__] += 1
        assert open_runs == {run.id for run in (runs.open_runs(state) if state else ())}
    return seen


@pytest.fixture(autouse=True)
def small_size_limit(monkeypatch):
    monkeypatch.setattr(size, "MAX_CONVERSATION_BYTES", LIMIT)
    monkeypatch.setattr(history, "STORE_ABOVE", 500)
    monkeypatch.setattr(history, "STORE_REPORTS_ABOVE", 500)
    monkeypatch.setattr(size, "MARGIN_BYTES", MARGIN)
    monkeypatch.setattr(size, "MAX_GROWTH_WHEN_FULL", MARGIN // 2)


def test_the_fold_never_fails_refusals_change_nothing_and_every_state_can_be_stored():
    seen = Counter()
    for seed in range(100):
        try:
            seen += fold_arbitrary_records(seed)
        except Exception as error:
            error.add_note(f"Seed {seed} fails.")
            raise

    reached = ["refused", "wrong_tenant", "conversation_too_large", "deleted", None]
    reached += ["ScreenRequest", "CallDelegated", "CallUsage", "ApprovalClosed", "CallRetrying"]
    reached += ["StoreBlob", "SendWhole", "AddReports", "CopyHistory", "HistoryCompacted"]
    reached += ["CallResolved", "WaitClosed", "HandedOff", "RunJoined", "RunStarted", "interrupted"]
    assert [each for each in reached if not seen[each]] == [], "the records are too tame"


def test_a_conversation_that_is_not_measured_stays_within_its_bound(monkeypatch):
    monkeypatch.setattr(size, "MAX_CONVERSATION_BYTES", limit := LIMIT * size.MOST_GROWTH_PER_BYTE)
    unmeasured = 0
    for seed in range(30):
        records, state = Records(seed), None
        for position in range(150):
            data = encode(records.next(state))
            place = Place(0, position, 1000.0 + position, record_bytes=len(data))
            was_small = state and size.is_within_allowance(state, len(data))
            state, _ = step(state, inbox.read_inbox(data), place)
            if state and state.allowance:
                unmeasured += bool(was_small)
                bound = limit - size.MOST_GROWTH_PER_BYTE * state.allowance
                assert len(encode_snapshot(state)) <= bound, f"Seed {seed} fails."
    assert unmeasured > 1000
