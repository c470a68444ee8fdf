"""The simulation's users: what they ask for, and what else they do to their runs."""

import asyncio
import itertools
from collections import defaultdict
from contextlib import suppress

from tests.simulation.judge import judge, prompt_fits_history
from tests.simulation.shop import delegate, relay, request, step
from tests.simulation.world import BRIEF_SECONDS
from toolbus import BusUnavailable, ConfigError, NotFound
from toolbus.client.entries import shown
from toolbus.wire.base import HOUR

TENANTS = {"a": "acme", "b": "bolt"}
"""By conversation. The others have no tenant."""


class Users:
    def __init__(self, world, client, is_cramped=False):
        self._world, self._client, self._random = world, client, world.random
        self._is_cramped = is_cramped
        self._tokens = (f"t{number}" for number in itertools.count())
        self.results, self.approved = [], set()
        self._excuses = defaultdict(set)

    def plan(self, **more):
        think = self._random.choice((0, 0.3, 2.5))
        return request(*self._turns(depth=0), think=think, **more)

    def _turns(self, depth):
        pick = self._random.choice
        return [self._calls(depth) for _ in range(1 if depth else pick((1, 1, 2)))]

    def _calls(self, depth):
        return [
            self._call(depth) for _ in range(self._random.choice((1, 2) if depth else (1, 2, 3)))
        ]

    def _call(self, depth):
        pick, chance = self._random.choice, self._random.random()
        if depth < 2 and chance < 0.1:
            return relay(next(self._tokens), *self._calls(depth + 1))
        if depth < 2 and chance < 0.2:
            return delegate(*self._turns(depth + 1), think=pick((0, 0.3, 2.5)))
        tool = pick(("look", "look", "charge", "charge", "upsert", "wire"))
        then = pick(("ok",) * 6 + ("refuse", "crash") + ("bulk",) * 4 * self._is_cramped)
        return step(tool, next(self._tokens), pick((0, 0, 0.2, 2, 7)), then)

    async def submit(self, text, conversation, *, agent="agent", id=None, tenant=None):
        tenant = tenant or TENANTS.get(conversation)
        return await _insist(
            self._client.submit,
            agent,
            text,
            conversation=conversation,
            id=id or next(self._tokens),
            context={"tenant": tenant},
        )

    async def follow(self, handle, *excuses, approves=None):
        """Answer the run's approvals until it ends, and return its result."""
        self._excuses[handle.id].update(excuses)
        async with asyncio.timeout(3 * HOUR), asyncio.TaskGroup() as deciding:
            decisions = [
                deciding.create_task(self._decide(event.call, approves))
                async for event in handle.events()
                if event.type == "approval_requested"
            ]
            for decision in decisions:
                decision.cancel()
        self.results.append(result := await handle.result())
        if result.reason == "conversation_too_large" and not result.turns:
            # A refusal is not remembered, so the bus's repeat of the message may yet be accepted.
            # Nobody would answer that run's approvals.
            await asyncio.sleep(60)
            await _insist(handle.cancel)
        return result

    async def _decide(self, call, approves):
        approve = approves or self._random.random() < 0.7
        if approve:
            self.approved.add(call)
        # A sub-agent's own events can come later than its caller's.
        while True:
            with suppress(NotFound, BusUnavailable):
                return await self._client.decide(call, approve)
            await asyncio.sleep(10)

    async def run(self, text, conversation, *, approves=None):
        return await self.follow(await self.submit(text, conversation), approves=approves)

    async def ask(self, conversation):
        return await self.run(self.plan(tenant=TENANTS.get(conversation)), conversation)

    async def ask_and_cancel(self, conversation):
        handle = await self.submit(self.plan(tenant=TENANTS[conversation]), conversation)
        await asyncio.sleep(8 * self._random.random())
        await _insist(handle.cancel)
        await self.follow(handle, "cancelled")

    async def ask_beside_another_tenant(self, conversation):
        handle = await self.submit(self.plan(tenant=TENANTS[conversation]), conversation)
        await anext(handle.events())
        intruding = self.submit(self.plan(tenant="x"), conversation, agent="brief", tenant="x")
        _, intruder = await asyncio.gather(
            self.follow(handle), self.follow(await intruding, "wrong_tenant")
        )
        assert intruder.reason == "wrong_tenant"

    async def fail_and_retry(self, _):
        name = next(self._tokens)
        failed = await self.follow(await self.submit(self.plan(fails=name), name), "auth")
        if failed.status == "failed":
            self._world.evidence.mended.add(name)
            await self.follow(await _insist(self._client.retry, failed.id))

    async def delete_and_begin_again(self, _):
        name = next(self._tokens)
        first = await self.submit(self.plan(), name, id="same")
        await anext(first.events())
        following = asyncio.ensure_future(self.follow(first, "deleted"))
        await asyncio.sleep(8 * self._random.random())
        await _insist(self._client.delete, name)
        await self._begin_again("agent", name, following)

    async def expire_and_begin_again(self, _):
        name = next(self._tokens)
        first = await self.submit(self.plan(), name, agent="brief", id="same")
        await asyncio.wait([following := asyncio.ensure_future(self.follow(first))])
        await asyncio.sleep(3 * BRIEF_SECONDS)
        await self._begin_again("brief", name, following)

    async def fork_and_delete_the_source(self, _):
        source, fork = next(self._tokens), next(self._tokens)
        await self.run(self.plan(), source)
        second = await self.submit(self.plan(), source)
        following = asyncio.ensure_future(self.follow(second, "deleted"))
        await asyncio.sleep(8 * self._random.random())
        # If the first answer was lost in an outage, the second try finds the fork made.
        with suppress(ConfigError):
            await _insist(self._client.fork, source, fork)
        whole = await self.history(source)
        await _insist(self._client.delete, source)
        await following
        await asyncio.sleep(30)
        copied = await self.history(fork)
        assert copied == whole[: len(copied)] and copied[-1].run, "the fork is not its source's"
        assert copied[-1].role == "assistant" or self._is_cramped
        await self.check_last_prompt(fork, await self.run(self.plan(), fork))

    async def history(self, conversation):
        return await _insist(self._client.history, conversation)

    async def check_last_prompt(self, conversation, result):
        if result.status != "completed":
            return
        history = (await self.history(conversation))[:-1]
        sent = await _insist(self._client.prompt, result.id)
        prompts = self._world.evidence.prompts
        same = [
            p
            for p in prompts
            if [_said(shown(e, None)) for e in p.transcript] == list(map(_said, sent.entries))
        ]
        assert same, "no model was sent what `prompt` shows"
        prompt_fits_history(same[-1], history)

    async def _begin_again(self, agent, name, first):
        text = self.plan(again=True)
        second = await self.follow(await self.submit(text, name, agent=agent, id="same"))
        assert (await first).submitted_at < second.submitted_at, "it got the first run's result"
        assert second.reason != "deleted"
        for prompt in self._world.evidence.prompts:
            said = [getattr(entry, "text", None) for entry in prompt.transcript]
            assert text not in said[1:], "it went on with the old history"

    def judge(self):
        judge(self._world, self.results, self._excuses, self.approved, self._is_cramped)


def _said(entry):
    return entry.model_dump(exclude={"run"})


async def _insist(action, *arguments, **options):
    while True:
        with suppress(BusUnavailable):
            return await action(*arguments, **options)
