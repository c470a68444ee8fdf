"""The life of a service: start, report ready, and drain on a signal."""

import asyncio
import gc
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial

from toolbus.blobs import Blobs, open_blobs
from toolbus.bus import open_bus
from toolbus.catalog import Deployment, create_deployment
from toolbus.cli.process import require_kafka, run_async
from toolbus.services.role import Role
from toolbus.services.threads import STALL_SECONDS, StallWatch, on_own_thread
from toolbus.telemetry.probes import serve_probes
from toolbus.telemetry.tracing import start_tracing
from toolbus.wire.topics import DEFAULT_PARTITIONS

log = logging.getLogger("toolbus")

Start = Callable[[Deployment, Blobs | None], AbstractAsyncContextManager[Role]]


@dataclass(frozen=True, slots=True)
class Placement:
    bus: str
    namespace: str
    partitions: int | None
    create_topics: bool
    log_level: str
    log_format: str
    blobs: str | None = None
    host: str = ""
    port: int | None = None
    """Of the probes."""


def serve(title: str, start: Start, placement: Placement, *, runs_app: bool = False) -> None:
    """A role that `runs_app` calls the user's code, and leaves the main thread to that code."""
    require_kafka(placement.bus)
    start_tracing(f"toolbus-{title.partition(' (')[0].lower().replace(' ', '-')}")
    # A signal is how a service is meant to end.
    with suppress(KeyboardInterrupt):
        serving = _serve(title, start, placement, runs_app)
        run_async(serving, placement.log_level, placement.log_format)


async def _serve(title: str, start: Start, placement: Placement, runs_app: bool) -> None:
    async with AsyncExitStack() as stack:
        stall = StallWatch(only_our_tasks=False)
        service = partial(_service, title, start, placement, stall)
        await stack.enter_async_context(on_own_thread(service) if runs_app else service())
        if runs_app:
            stack.enter_context(stall.watching())
        await asyncio.Event().wait()


@asynccontextmanager
async def _service(
    title: str, start: Start, placement: Placement, stall: StallWatch
) -> AsyncIterator[None]:
    role: Role | None = None
    blobs = open_blobs(placement.blobs, placement.namespace)

    def stalled(limit: float) -> str | None:
        blocked = stall.seconds
        return f"the app has blocked its event loop for {blocked:g} s" if blocked > limit else None

    def problem() -> str | None:
        if role is None:
            return "starting or stopping"
        return bus.problem() or role.problem() or stalled(STALL_SECONDS)

    def failure() -> str | None:
        return (role.failure() or stalled(role.longest_stall())) if role else None

    async with AsyncExitStack() as stack:
        if placement.port is not None:
            probes = serve_probes(placement.host, placement.port, problem, failure)
            port = stack.enter_context(probes)
            log.info("Probes are at http://%s:%d/readyz", placement.host, port)
        bus = await stack.enter_async_context(open_bus(placement.bus, placement.namespace))
        partitions = placement.partitions or DEFAULT_PARTITIONS
        deployment = await create_deployment(bus, partitions, may_create=placement.create_topics)
        role = await stack.enter_async_context(start(deployment, blobs))
        # What has been loaded stays, and a run leaves no cycles behind, so look for them seldom.
        gc.freeze()
        gc.set_threshold(50_000, 20)

        async def say_when_ready() -> None:
            while problem():
                await asyncio.sleep(0.05)
            log.info("%s is ready in namespace %s", title, placement.namespace)

        stack.callback(asyncio.create_task(say_when_ready()).cancel)
        try:
            yield
        finally:
            role = None
            log.info("Stopping once running work is done; a second signal ends it now")
