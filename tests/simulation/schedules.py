"""The stories that are simulated: random ones by seed, and one that is killed at a chosen step."""

import asyncio
import itertools
import random
from collections import Counter
from contextlib import suppress

from tests.simulation.broker import Weather
from tests.simulation.judge import judge
from tests.simulation.shop import overloaded, request, step
from tests.simulation.world import ROLES, simulate
from toolbus import BusUnavailable, NotFound
from toolbus.core.snapshots import CHECKPOINT, SnapshotIndex
from toolbus.wire.base import DAY, HOUR

FAULT_SECONDS = 25


class Users:
    """Submit runs, answer their approvals, and now and then cancel one."""

    def __init__(self, world, client):
        self._world, self._client, self._random = world, client, world.random
        self._tokens = (f"t{number}" for number in itertools.count())
        self.results, self.cancelled, self.approved = [], set(), set()

    def plan(self):
        pick = self._random.choice

        def call():
            tool = pick(("look", "look", "charge", "charge", "upsert", "wire"))
            then = pick(("ok",) * 6 + ("refuse", "crash"))
            return step(tool, next(self._tokens), pick((0, 0, 0.2, 2, 7)), then)

        turns = [[call() for _ in range(pick((1, 2, 3)))] for _ in range(pick((1, 1, 2)))]
        return request(*turns, think=pick((0, 0.3, 2.5)))

    async def run(self, text, conversation, *, after=0.0, cancel_after=None, approves=None):
        await asyncio.sleep(after)
        key = next(self._tokens)
        handle = await _insist(
            self._client.submit, "agent", text, conversation=conversation, id=key
        )
        if cancel_after is not None:
            self.cancelled.add(handle.id)
            await asyncio.sleep(cancel_after)
            await _insist(handle.cancel)
        async with asyncio.timeout(3 * HOUR):
            await _insist(self._answer_approvals, handle, approves)
        self.results.append(await handle.result())

    async def _answer_approvals(self, handle, approves):
        async for event in handle.events():
            if event.type == "approval_requested":
                approve = approves or self._random.random() < 0.7
                if approve:
                    self.approved.add(event.call)
                with suppress(NotFound):
                    await self._client.decide(event.call, approve)

    def judge(self):
        judge(self._world, self.results, self.cancelled, self.approved)


async def _insist(action, *arguments, **options):
    while True:
        with suppress(BusUnavailable):
            return await action(*arguments, **options)


class Faults:
    def __init__(self, world):
        self._world, self._random = world, world.random
        self.counts = Counter()
        self._armed = None
        world.loop.after_step = self._after_step

    def _later(self, seconds, action, *arguments):
        self._world.process.later(seconds, action, *arguments)

    def _after_step(self, process):
        """Faults strike in the middle of work, a chosen number of a role's steps after arming."""
        if self._armed and process.name == self._armed[0]:
            role, steps, fault = self._armed
            self._armed = (role, steps - 1, fault) if steps else None
            victim = next((r for r in self._world.alive() if r.process is process), None)
            if victim and not steps:
                self.counts[fault.__name__] += 1
                fault(victim)

    def kill(self, replica):
        replica.kill()
        self._later(3 * self._random.random(), self._world.start, replica.role)

    def freeze(self, replica):
        replica.freeze()
        self._later(self._random.choice((2, 7, 12, 25, 60)), replica.thaw)
        if len(self._world.alive(replica.role)) == 1:
            self._later(0, self._world.start, replica.role)

    def terminate(self, replica):
        self._later(0, replica.terminate)
        self._later(2 * self._random.random(), self._world.start, replica.role)

    def scale_up(self, replica):
        self._later(0, self._world.start, replica.role)

    def outage(self, _):
        broker = self._world.broker
        topics = list(dict.fromkeys(partition.topic for partition in broker.logs))
        some = self._random.choice(
            [topics, *([name] for name in ("inbox", "signals", "snapshots"))]
        )
        seconds = self._random.choice((2, 11, 25))
        for topic in some:
            broker.take_down(topic)
            self._later(seconds, broker.bring_up, topic)

    def provider_outage(self, _):
        world, until = self._world, self._world.loop.now + self._random.choice((1, 20))
        world.evidence.provider_fails = lambda: overloaded() if world.loop.now < until else None

    async def strike(self, kinds, times):
        for _ in range(times):
            await asyncio.sleep(self._random.random() * FAULT_SECONDS / times / 2)
            steps = self._random.randrange(self._random.choice((5, 40)))
            self._armed = (self._random.choice(ROLES), steps, self._random.choice(kinds))
            await asyncio.sleep(FAULT_SECONDS / times / 2)
        self._armed = None


def random_schedule(seed):
    """Raises if a promise is broken. Returns counts of what happened."""
    dice = random.Random(f"weather {seed}")
    # One schedule in five has only faults that must cost nothing at all.
    gentle = seed % 5 == 0
    chances = [dice.choice((0, 0.02, 0.1)) for _ in range(3)]
    weather = Weather(duplicate=chances[0]) if gentle else Weather(*chances)

    async def story(world):
        chance, pick = world.random.random, world.random.choice
        roles = [role for role in ROLES for _ in range(pick((1, 2)))]
        users = Users(world, await world.open(*roles, conversation_idle=5 * HOUR))
        faults = Faults(world)
        kinds = [faults.terminate, faults.scale_up, faults.outage]
        if not gentle:
            kinds += [faults.provider_outage, *[faults.kill, faults.freeze] * 3]
        await asyncio.gather(
            faults.strike(kinds, pick((2, 3, 5))),
            *(
                users.run(
                    users.plan(),
                    pick("ab"),
                    after=12 * chance(),
                    cancel_after=8 * chance() if not gentle and chance() < 0.15 else None,
                )
                for _ in range(pick((2, 3, 4)))
            ),
        )
        # The frozen wake and do their worst, and then a fresh aggregator must know everything.
        await asyncio.sleep(150)
        for replica in world.alive("aggregator"):
            replica.kill()
        world.start("aggregator")
        await _check_history(world, users, users.results[0].conversation)
        if seed % 10 == 1:
            await _check_expiry(world)
        users.judge()
        if gentle:
            _check_nothing_was_wasted(world, users.results)
        statuses = Counter(call.status for result in users.results for call in result.calls)
        return faults.counts + statuses + Counter(runs=len(users.results))

    return simulate(story, seed, weather)


async def _check_history(world, users, conversation):
    earlier = {c.id for r in users.results if r.conversation == conversation for c in r.calls}
    await users.run(last := request(think=0.01), conversation)
    prompt = next(
        p for p in world.evidence.prompts if getattr(p.transcript[-1], "text", "") == last
    )
    remembered = {
        each.call for entry in prompt.transcript for each in getattr(entry, "results", ())
    }
    assert remembered == earlier, "the conversation lost part of its history"


async def _check_expiry(world):
    await asyncio.sleep(2 * DAY)
    for partition, log in world.broker.logs.items():
        if partition.topic == "snapshots":
            index = SnapshotIndex()
            for record in log:
                index.add(record.key, record.value, record.at)
            assert set(index.latest()) <= {CHECKPOINT}, "an expired conversation is still stored"
            assert not index.superseded()


def _check_nothing_was_wasted(world, results):
    assert len(world.evidence.prompts) == sum(result.turns for result in results)
    for call in (call for result in results for call in result.calls):
        assert call.status != "unknown" or call.arguments["then"] == "crash", call


def killed_at(role, number):
    """One run with every kind of call. Returns whether the role lived to take that many steps."""

    async def story(world):
        users = Users(world, await world.open(partitions=1))
        victim, steps = world.one(role), itertools.count(1)

        def strike(process):
            if process is victim.process and next(steps) == number:
                victim.kill()
                world.process.soon(world.start, role)

        world.loop.after_step = strike
        first = [step("look", "a"), step("charge", "b", 2), step("wire", "c"), step("upsert", "d")]
        await users.run(request(first, [step("look", "e", 2)], think=0.4), "one", approves=True)
        await asyncio.sleep(5)
        await _check_history(world, users, "one")
        users.judge()
        return victim.ending == "killed"

    return simulate(story)


def kill_at_every_step(role, stride=1):
    """Returns the number of schedules."""
    number = 1
    try:
        while killed_at(role, number):
            number += stride
    except Exception as error:
        error.add_note(f"The {role} was killed after step {number}.")
        raise
    return number // stride


def run_seed(seed):
    try:
        return random_schedule(seed)
    except Exception as error:
        error.add_note(
            f"Seed {seed} fails. Repeat it: make simulate ARGS='--first {seed} --count 1'"
        )
        raise
