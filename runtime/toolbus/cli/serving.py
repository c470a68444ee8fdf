"""The life of a service: start, report ready, and drain on a signal."""

import asyncio
import gc
import logging
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress
from dataclasses import dataclass

from toolbus.blobs import Blobs, open_blobs
from toolbus.bus import open_bus
from toolbus.catalog import Deployment, create_deployment
from toolbus.cli.process import require_kafka, run_async
from toolbus.services.role import Role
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


def serve(title: str, start: Start, placement: Placement) -> None:
    require_kafka(placement.bus)
    start_tracing(f"toolbus-{title.partition(' (')[0].lower().replace(' ', '-')}")
    # A signal is how a service is meant to end.
    with suppress(KeyboardInterrupt):
        run_async(_serve(title, start, placement), placement.log_level, placement.log_format)


async def _serve(title: str, start: Start, placement: Placement) -> None:
    role: Role | None = None
    blobs = open_blobs(placement.blobs, placement.namespace)

    def problem() -> str | None:
        return role.problem() if role else "starting or stopping"

    async with AsyncExitStack() as stack:
        if placement.port is not None:
            port = stack.enter_context(serve_probes(placement.host, placement.port, problem))
            log.info("Probes are at http://%s:%d/readyz", placement.host, port)
        bus = await stack.enter_async_context(open_bus(placement.bus, placement.namespace))
        partitions = placement.partitions or DEFAULT_PARTITIONS
        deployment = await create_deployment(bus, partitions, may_create=placement.create_topics)
        role = await stack.enter_async_context(start(deployment, blobs))
        # What has been loaded stays, and a run leaves no cycles behind, so look for them seldom.
        gc.freeze()
        gc.set_threshold(50_000, 20)
        try:
            while problem():
                await asyncio.sleep(0.05)
            log.info("%s is ready in namespace %s", title, placement.namespace)
            await asyncio.Event().wait()
        finally:
            role = None
            log.info("Stopping once running work is done; a second signal ends it now")
