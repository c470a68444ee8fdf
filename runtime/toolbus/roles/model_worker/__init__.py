"""The model worker: claims a request, calls the provider, and publishes the calls it makes."""

import asyncio
import logging
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from typing import Any

from toolbus.blobs import Blobs, BusBlobs
from toolbus.bus import Partition, Unsendable, check_name
from toolbus.namespace import AgentCatalog, Namespace, ToolCatalog
from toolbus.namespace.namespace import ensure_topics
from toolbus.roles.claims import SignalListener, WorkerClaim
from toolbus.roles.model_worker.agent_code import AgentCode, InputBlocked
from toolbus.roles.model_worker.attempts import Attempt
from toolbus.roles.model_worker.models import Models, as_turn_error
from toolbus.roles.model_worker.planning import Planner
from toolbus.roles.model_worker.views import Views
from toolbus.roles.role import Role
from toolbus.roles.slots import Lane, Slots
from toolbus.roles.threads import name_task
from toolbus.roles.ticks import until_tick
from toolbus.roles.work_loop import LAG_THRESHOLD, OpenRecord, TopicQueue, WorkLoop
from toolbus.wire import inbox
from toolbus.wire.base import FOREVER, MIB, Decoder, encode
from toolbus.wire.ids import call_id
from toolbus.wire.inbox import Release, Turn
from toolbus.wire.sharing import DEFAULT_POOL
from toolbus.wire.text import encodable, shorten
from toolbus.wire.topics import BLOBS, INBOX, pool_group, pool_topic
from toolbus.wire.work import REQUEST_SHAPE, ModelRequest, ScreenRequest, tool_call

log = logging.getLogger(__name__)

DEFAULT_CONCURRENCY = 128
# A first request carries its run's input, which in a batch is often a whole document.
MAX_WAITING_BYTES = 128 * MIB
PUBLISHED_SECONDS = 0.3


@asynccontextmanager
async def model_worker(
    namespace: Namespace,
    code: Mapping[str, Any],
    *,
    pool: str = DEFAULT_POOL,
    concurrency: int = DEFAULT_CONCURRENCY,
    blobs: Blobs | None = None,
    drain_seconds: float,
    warm_up: bool = True,
    lag_threshold: int = LAG_THRESHOLD,
) -> AsyncIterator[Role]:
    """`code` holds the scripted models, guards and approval rules that agents name."""
    topic, partitions = pool_topic(check_name("pool name", pool)), namespace.partitions[INBOX.name]
    await ensure_topics(namespace.bus, [topic], partitions, may_create=namespace.may_create)
    async with AsyncExitStack() as stack:
        tools = await stack.enter_async_context(ToolCatalog(namespace.bus))
        agents = await stack.enter_async_context(AgentCatalog(namespace.bus))
        namespace.keyring.check_against(agents.accepted_keys)
        signals = await stack.enter_async_context(SignalListener(namespace))
        models = Models(code, pool)
        stack.push_async_callback(models.close)
        if warm_up:
            await models.warm_up()
        planner = Planner(tools, agents, blobs, BusBlobs(namespace, BLOBS))
        views = Views(namespace)
        worker = _ModelWorker(namespace, pool, tools, planner, views, signals, models, code)
        queues = {topic.name: TopicQueue(Slots(concurrency), most_bytes=MAX_WAITING_BYTES)}
        loop = WorkLoop[ModelRequest | ScreenRequest](
            namespace.bus,
            pool_group(pool),
            queues,
            Decoder(REQUEST_SHAPE),
            worker.handle,
            signals.earliest_bus_time,
            lag_threshold,
            lane_of=_lane_of,
        )
        stack.push_async_callback(loop.close, drain_seconds)
        yield loop


@dataclass(frozen=True, slots=True)
class _ModelWorker:
    namespace: Namespace
    pool: str
    tools: ToolCatalog
    planner: Planner
    views: Views
    signals: SignalListener
    models: Models
    code: Mapping[str, Any]

    async def handle(self, request: ModelRequest | ScreenRequest, entry: OpenRecord) -> None:
        name_task(f"The code of agent {request.agent.name}, in {request.id},")
        with self.signals.claim_for(request, entry) as claim:
            if isinstance(request, ScreenRequest):
                if await claim.is_wanted():
                    await self._screen_step(request, claim)
                return
            model = request.agent.models[request.model]
            if wait := self.models.wait_for(model):
                await claim.report(
                    inbox.TurnFailed,
                    reason="backing_off",
                    message=f"{model.name} is failing or limiting its rate, and is left alone.",
                    retry=True,
                    retry_after=wait,
                    tried=False,
                )
                return
            pool = None if self.pool == DEFAULT_POOL else self.pool
            if not await claim.request(reads_views=True, pool=pool):
                return
            try:
                ended = await claim.run(self._take_turn(request, claim))
            except asyncio.CancelledError:
                claim.report(Release)
                raise
            if ended == "stopped":
                # A sub-agent's run waits to hear whether the model had answered, and at what cost.
                await claim.report(Release)
            elif isinstance(ended, asyncio.Task) and not ended.cancelled():
                ended.result()

    async def _screen_step(self, request: ScreenRequest, claim: WorkerClaim) -> None:
        """It needs no claim: doing it twice harms nothing."""
        try:
            code, calls = AgentCode(request, self.code), request.calls
            assert request.prefix is not None
            screen = await self.planner.screen(request.agent, request.prefix)
            screened = screen.edit(calls) if request.is_edit else screen.step(calls)
            plans = await self.planner.complete(request, request.prefix, code, calls, screened)
            await claim.report(inbox.Screened, v=inbox.version_for(plans), plans=plans)
        except Exception as error:
            await claim.report(inbox.Undeliverable, cause=encodable(str(as_turn_error(error))))

    async def _take_turn(self, request: ModelRequest, claim: WorkerClaim) -> None:
        attempt = Attempt(self.namespace, self.planner, self.views, self.models, request, claim)
        try:
            turn = await attempt.run(AgentCode(request, self.code))
            # A call may be claimed as soon as it is published, so its turn must be in first.
            await claim.post(turn)
        except Exception as error:
            failure = as_turn_error(error)
            log.info("Turn %s failed: %s", request.id, failure)
            await claim.report(
                inbox.TurnFailed,
                reason=failure.reason,
                message=encodable(shorten(str(failure), 2000)),
                retry=failure.retry,
                retry_after=failure.retry_after,
                # The prefix may be what has made the turn too large to be sent.
                prefix=None if isinstance(error, Unsendable) else attempt.new_prefix,
                blocked=error.joined if isinstance(error, InputBlocked) else None,
            )
            return
        if turn.leaves_calls or not any(plan.route for plan in turn.plans):
            return
        if claim.may_have_lapsed or not _is_small(turn):
            # The fold may reject this turn, and a read would run without asking it. So the calls
            # are left for the aggregator to publish.
            await claim.report(Release)
            return
        await self._publish(request, turn, claim.latest_bus_time)
        claim.free_slot()
        # Nothing but a lease waits for this report, so those of many turns are sent together.
        await asyncio.sleep(until_tick(PUBLISHED_SECONDS))
        await claim.report(inbox.Published)

    async def _publish(self, request: ModelRequest, turn: Turn, now: float) -> None:
        sends = {}
        for position, (asked, plan) in enumerate(zip(turn.reply.calls, turn.plans, strict=True)):
            if plan.route and plan.policy:
                call = tool_call(
                    plan,
                    plan.arguments_or(asked.arguments),
                    request.folder,
                    id=call_id(request.id, request.attempt, position),
                    attempt=1,
                    inbox_partition=request.inbox_partition,
                    priority=request.priority,
                    context=request.context,
                    conversation=request.conversation,
                    expires_at=now + min(plan.policy.queue_timeout, FOREVER),
                )
                place = self.tools.partition_for(plan.route, call)
                if isinstance(place, Partition):
                    sends[call.id] = self.namespace.send_call(place, call)
                else:
                    # This catalog may be behind, so it is the aggregator that gives a call up.
                    left = Release(id=call.id, attempt=1, is_misrouted=True)
                    sends[call.id] = self.namespace.post(left)
        for id, ack in sends.items():
            try:
                await ack
            except Unsendable as error:
                await self.namespace.post(inbox.Undeliverable(id=id, attempt=1, cause=str(error)))


def _lane_of(request: ModelRequest | ScreenRequest) -> Lane:
    share = request.share(request.agent.name)
    if isinstance(request, ScreenRequest) or request.model >= len(request.agent.models):
        return Lane(share)
    model = request.agent.models[request.model]
    return Lane(share, model.slot_key, model.concurrency)


def _is_small(turn: Turn) -> bool:
    return len(turn.plans) <= inbox.SMALL_TURN_CALLS and len(encode(turn)) <= inbox.SMALL_TURN_BYTES
