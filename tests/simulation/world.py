"""The real roles and the real client, each in a simulated process."""

import asyncio
import functools
import gc
import inspect
import logging
import random
from contextlib import asynccontextmanager
from unittest.mock import patch

from tests.simulation.broker import EPOCH, Broker, SimulatedBus, Weather
from tests.simulation.loop import Process, VirtualLoop, clock_error
from tests.simulation.shop import ASK, TOOLS, Evidence, PlannedModel
from toolbus import Client
from toolbus.errors import BusUnavailable
from toolbus.namespace import create_namespace, publish_agents
from toolbus.roles.aggregator import aggregator
from toolbus.roles.executor import executor
from toolbus.roles.model_worker import model_worker
from toolbus.wire.agents import AgentSpec, ModelSpec, RunLimits
from toolbus.wire.topics import BLOB_TOPICS

ROLES = ("aggregator", "executor", "model-worker")
# Longer than the simulated network ever takes to repeat a record.
BRIEF_SECONDS = 120.0
CALM = Weather()


class Replica:
    def __init__(self, world, role, options):
        self.role, self.options = role, options
        self.process = Process(world.loop, role)
        self.process.clock_error = world.clock_error(role)
        self.bus = SimulatedBus(world.broker, self.process)
        self.running = None
        self.ending = False
        self.task = self.process.spawn(self._serve(world, options))

    async def _serve(self, world, options):
        try:
            async with world.open_role(self.role, self.bus, options) as self.running:
                await asyncio.Event().wait()
        except BusUnavailable:
            # It could not start during an outage, and its supervisor tries again.
            if not self.ending:
                self.ending = True
                world.start(self.role, **options)

    def problem(self):
        return self.running.problem() if self.running else "starting"

    def freeze(self):
        if not self.process.halted:
            self.process.halt()
            for subscription in self.bus.subscriptions:
                subscription.went_silent()

    def thaw(self):
        if self.ending != "killed":
            self.process.resume()

    def kill(self):
        self.ending = "killed"
        self.freeze()

    def terminate(self):
        if not self.ending:
            self.ending = True
            self.task.cancel()


class World:
    def __init__(self, loop, weather):
        self.loop, self.random = loop, loop.random
        self.broker = Broker(loop, CALM)
        self.weather = weather
        self.process = Process(loop, "client")
        self.bus = SimulatedBus(self.broker, self.process)
        self.evidence = Evidence()
        self.replicas = []
        self.logged = []
        self.releases = [TOOLS]
        """An executor that starts serves any one of these."""
        self.pools = {}
        """By agent, for those that are not in the default pool."""
        self.defaults = {role: {} for role in ROLES}
        """The options of every replica of a role."""
        self.has_pauses = False
        self.clock_error = lambda role: 0.0

    async def open(self, *roles, partitions=2, compaction=None, stores_blobs=True, **limits):
        """Create the deployment, start the roles, and return a client.

        "agent" may call "helper". So may "brief", whose conversations soon expire. Each may hand
        off to "second".
        """
        self.deployment = await create_namespace(self.bus, partitions)
        if not stores_blobs:
            names = [topic.name for topic in BLOB_TOPICS]
            self.broker.logs = {
                p: log for p, log in self.broker.logs.items() if p.topic not in names
            }
        limits = RunLimits(**{"duration": 7200} | limits)
        shared = {"model": ModelSpec(name="scripted:plan"), "tools": ("*",), "agents": ("helper",)}
        shared |= {
            "compaction": compaction,
            "external_tools": (ASK._spec,),
            "handoffs": ("second",),
        }
        brief = limits.model_copy(update={"conversation_idle": BRIEF_SECONDS})
        agents = {"agent": limits, "helper": limits, "brief": brief, "second": limits}
        specs = [
            AgentSpec(name=name, limits=own, pool=self.pools.get(name), **shared)
            for name, own in agents.items()
        ]
        await publish_agents(self.bus, specs)
        for role in roles or ROLES:
            self.start(role)
        await self.until(lambda: not any(replica.problem() for replica in self.replicas))
        self.broker.weather = self.weather
        client = Client("simulated")
        client._bus = self.bus
        return await client.__aenter__()

    def open_role(self, role, bus, options):
        deployment = type(self.deployment)(bus, self.deployment.partitions, may_create=True)
        options = self.defaults[role] | options
        if role == "aggregator":
            return aggregator(deployment, **options)
        options = {"drain_seconds": 60} | options
        if role == "model-worker":
            scripts = {"scripted:plan": PlannedModel(self.evidence, options.get("pool"))}
            return model_worker(deployment, scripts, warm_up=False, **options)

        @asynccontextmanager
        async def lifespan():
            yield self.evidence

        tools = self.random.choice(self.releases)
        return executor(deployment, **{"tools": tools} | options, service="shop", lifespan=lifespan)

    def start(self, role, **options):
        self.replicas.append(Replica(self, role, options))
        return self.replicas[-1]

    def alive(self, role=None):
        return [each for each in self.replicas if not each.ending and role in (None, each.role)]

    def one(self, role):
        (replica,) = self.alive(role)
        return replica

    def replace(self, role, **options):
        """kill -9, and start another."""
        self.one(role).kill()
        return self.start(role, **options)

    async def until(self, condition, seconds=600):
        give_up = self.loop.now + seconds
        while not condition():
            assert self.loop.now < give_up, f"still false after {seconds} simulated seconds"
            await asyncio.sleep(0.1)

    def _wind_down(self):
        """Unwind every coroutine, so that none is left for the garbage collector to trip over."""
        self.loop.after_step = self.broker.on_append = lambda _: None
        for replica in self.replicas:
            replica.ending = True
            replica.process.resume()
        while tasks := [task for task in self.loop.tasks if not task.done()]:
            self.loop.tasks = dict.fromkeys(tasks)
            for task in tasks:
                self.process.context.run(task.cancel)
            self.loop.run_until(lambda: not self.loop.runnable)


class _Notes(logging.Handler):
    def __init__(self, world):
        super().__init__(logging.WARNING)
        self.emit = lambda record: world.logged.append(record.getMessage())


def simulate(story, seed=0, weather=CALM):
    """Run `await story(world)` in virtual time. The same seed gives the same schedule."""
    loop = VirtualLoop(random.Random(seed))
    world = World(loop, weather)
    logger = logging.getLogger("toolbus")
    with (
        patch("time.time", lambda: EPOCH + loop.now + clock_error()),
        patch("time.perf_counter", loop.time),
        patch("secrets.token_hex", lambda size: loop.random.randbytes(size).hex()),
        patch.multiple(logger, handlers=[_Notes(world)], propagate=False),
    ):
        gc.disable()
        main = world.process.spawn(story(world))
        try:
            assert loop.run_until(main.done), "every process is waiting, and no timer is left"
            crashes = loop.errors + [
                task.exception()
                for task in loop.tasks
                if task is not main and task.done() and not task.cancelled() and task.exception()
            ]
        finally:
            world._wind_down()
            gc.enable()
    for crash in crashes:
        raise crash if isinstance(crash, BaseException) else AssertionError(crash)
    return main.result()


def simulated(story):
    """Makes a test of `async def story(world, ...)`. Its other arguments come from pytest."""

    @functools.wraps(story)
    def test(**arguments):
        simulate(lambda world: story(world, **arguments))

    _, *others = inspect.signature(story).parameters.values()
    test.__signature__ = inspect.Signature(others)
    del test.__wrapped__
    return test
