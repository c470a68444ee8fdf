"""Drives the fold as the other roles would, so that a test reads as a story."""

import copy

from toolbus.fold.commands import FoldFailed, SendCall, SendSignal
from toolbus.fold.draft import Place
from toolbus.fold.state import Snapshot, encode_snapshot
from toolbus.fold.step import step
from toolbus.fold.timers import timers
from toolbus.wire import inbox
from toolbus.wire.agents import AgentSpec, ModelSpec, RunLimits
from toolbus.wire.base import encode
from toolbus.wire.events import EventBase
from toolbus.wire.ids import run_id
from toolbus.wire.signing import nonce_hash
from toolbus.wire.tools import Route, ToolPolicy
from toolbus.wire.transcript import Bundle, ModelCall, Reply
from toolbus.wire.work import ModelRequest

WORKER = inbox.WorkerAddress(key="worker", partition=0)


def policy(effect, **options):
    return ToolPolicy(
        effect=effect, **{"timeout": 60, "queue_timeout": 300, "retries": 0} | options
    )


READ, WRITE = policy("read", retries=2), policy("write")
IDEMPOTENT = policy("write", idempotent=True, retries=1)
GATED = policy("irreversible", approval=True)


class Scenario:
    legacy = may_fail = False

    def __init__(self, fallbacks=(), **limits):
        self.agent = AgentSpec(
            name="agent",
            model=ModelSpec(name="a:first"),
            fallbacks=[ModelSpec(name=name) for name in fallbacks],
            limits=RunLimits(**limits),
        )
        self.state, self.now, self.commands, self.log = None, 1000.0, [], []
        self.run = self.submit("first")

    def fold(self, record):
        """Also checks, at every step, that the fold is pure and its state can be stored."""
        before, untouched = self.state, copy.deepcopy(self.state)
        place = Place(0, len(self.log), self.now, self.legacy, record_bytes=len(encode(record)))
        self.state, commands = step(before, record, place)
        assert before == untouched
        snapshot = encode_snapshot(self.state)
        assert Snapshot.model_validate_json(snapshot).state == self.state
        assert not self.state or self.state.snapshot_bytes in (0, len(snapshot))
        assert self.may_fail or not any(isinstance(each, FoldFailed) for each in commands)
        self.commands += commands
        self.log.append(record)
        return commands

    def submit(self, key, **fields):
        id = run_id("conversation", key)
        fields = {"agent": self.agent, "input": key} | fields
        self.fold(inbox.Message(id=id, conversation="conversation", **fields))
        return id

    def tell(self, kind, job, nonce="n", **fields):
        """A worker's report on a job. Returns the verdict that it is sent, if any."""
        if kind in (inbox.Claim, inbox.Lease):
            fields["worker"] = WORKER
        commands = self.fold(kind(id=job.id, attempt=job.attempt, nonce=nonce, **fields))
        signals = [each.signal for each in commands if isinstance(each, SendSignal)]
        return next(
            (signal.verdict for signal in signals if signal.nonce == nonce_hash(nonce)), None
        )

    def claim(self, job, nonce="n", **fields):
        fields.setdefault("arguments", getattr(job, "arguments", None))
        return self.tell(inbox.Claim, job, nonce, **fields)

    def returns(self, call, outcome="ok", content="done", nonce="n"):
        self.tell(inbox.Result, call, nonce, outcome=outcome, content=content)

    def model_replies(self, *policies, text="", published=True, version=None, **fields):
        """One call for each policy. Returns them as the model worker would publish them."""
        request = self.requests[-1]
        assert self.claim(request, "model") == "granted"
        calls = [ModelCall(name="tool", arguments={"n": n}) for n in range(len(policies))]
        route = Route(topic="tool.tool", partitions=1)
        plans = [
            inbox.Plan(tool="tool", route=route, policy=each, version=version) for each in policies
        ]
        reply = Reply(model="a:first", text=text, calls=calls)
        self.tell(inbox.Turn, request, "model", reply=reply, plans=plans, **fields)
        if published and policies:
            self.tell(inbox.Published, request, "model")
        return [
            Delivered(f"{request.id}-{request.attempt}-{n}", 1, call.arguments)
            for n, call in enumerate(calls)
        ]

    def model_fails(self, **fields):
        request = self.requests[-1]
        self.claim(request, "model")
        fields = {"reason": "overloaded", "message": "Busy.", "retry": True} | fields
        self.tell(inbox.TurnFailed, request, "model", **fields)

    def timer(self, id):
        """The record that the timer of `id` would append, and when."""
        ((timer, wake),) = [each for each in timers(self.state).items() if each[0].id == id]
        return inbox.TimerFired(id=id, epoch=timer.epoch), wake.at or self.now + wake.after

    def fire(self, id):
        record, at = self.timer(id)
        self.now = max(self.now, at)
        return self.fold(record)

    def lapse(self, job):
        self.fire(job.id)
        self.fire(job.id)

    def decide(self, call, approve, **fields):
        return self.fold(inbox.Decision(id=call.id, approve=approve, **fields))

    def cancel(self, run=None):
        return self.fold(inbox.Cancel(id=run or self.run))

    @property
    def requests(self):
        return [each for each in self.commands if isinstance(each, ModelRequest)]

    @property
    def resent(self):
        return [each.call for each in self.commands if isinstance(each, SendCall)]

    @property
    def bundle(self):
        return [entry for entry in self.state.transcript if isinstance(entry, Bundle)][-1].results

    @property
    def statuses(self):
        return [result.status for result in self.bundle]

    def events(self, type=None):
        found = [each for each in self.commands if isinstance(each, EventBase)]
        return [event for event in found if type in (None, event.type)]

    def result(self, run=None):
        finished = [e.result for e in self.events("run_finished") if e.run == (run or self.run)]
        assert len(finished) <= 1
        return finished[0] if finished else None


class Delivered:
    def __init__(self, id, attempt, arguments):
        self.id, self.attempt, self.arguments = id, attempt, arguments
