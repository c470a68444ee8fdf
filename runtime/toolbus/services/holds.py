"""A worker's side of claims and leases."""

import asyncio
import logging
import secrets
from collections.abc import Coroutine, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal, Self, TypeVar

from toolbus.bus import Delivery, Follower, Partition
from toolbus.catalog import Deployment
from toolbus.services.work_loop import Ticket
from toolbus.wire.base import Decoder, JsonObject, NewerFormat, Unreadable
from toolbus.wire.inbox import Claim, Lease, Release, Report, WorkerAddress
from toolbus.wire.signing import veiled
from toolbus.wire.tools import ToolPolicy
from toolbus.wire.topics import INBOX, SIGNALS
from toolbus.wire.work import Job, Signal

log = logging.getLogger(__name__)

T = TypeVar("T")

RENEW_SECONDS = 1.5
CLAIM_SECONDS = 60.0

_decode_signal: Decoder[Signal] = Decoder(Signal)


class Hold:
    """One delivery of a job, under a nonce that exists only in this process."""

    def __init__(self, holds: "Holds", job: Job, ticket: Ticket) -> None:
        self.nonce = secrets.token_hex(12)
        self._holds, self._job, self._ticket = holds, job, ticket
        self._loop = asyncio.get_running_loop()
        self._granted = self._stopped = False
        self._news: asyncio.Future[None] | None = None
        self._renewal: asyncio.Future[None] | None = None

    def hear(self, signal: Signal) -> None:
        if signal.verdict == "granted":
            self._granted = True
        else:
            self._stopped = True
        self._wake()

    def _wake(self, _: object = None) -> None:
        if self._news and not self._news.done():
            self._news.set_result(None)

    def report(self, kind: type[Report], **fields: Any) -> asyncio.Future[None]:
        job = self._job
        record = kind(id=job.id, attempt=job.attempt, nonce=self.nonce, **fields)
        partition = Partition(INBOX.name, job.inbox_partition)
        return self._holds.deployment.post(record, partition)

    def vacate(self) -> None:
        self._ticket.vacate()

    def _renew(self, kind: type[Claim | Lease], **fields: Any) -> asyncio.Future[None]:
        """One at a time, so that an outage does not pile them up."""
        if self._renewal and self._renewal.done():
            self._renewal.result()
            self._renewal = None
        self._renewal = self._renewal or self.report(kind, worker=self._holds.address, **fields)
        return self._renewal

    async def _wait_for_news(self, seconds: float) -> None:
        self._news = self._loop.create_future()
        alarm = self._loop.call_later(seconds, self._wake)
        try:
            await self._news
        finally:
            alarm.cancel()

    async def claim(
        self, policy: ToolPolicy | None = None, arguments: JsonObject | None = None
    ) -> bool:
        """Whether the work may run. It is asked once: after False the nonce is never used."""
        give_up = self._loop.time() + CLAIM_SECONDS
        try:
            while not (self._granted or self._stopped) and self._loop.time() < give_up:
                self._renew(Claim, policy=policy, arguments=arguments)
                await self._wait_for_news(RENEW_SECONDS)
        except asyncio.CancelledError:
            self.report(Release)
            raise
        if not (self._granted or self._stopped):
            log.warning("No aggregator answered the claim on %s; giving it back", self._job.id)
            await self.report(Release)
            return False
        self._ticket.settle()
        return not self._stopped

    async def run(
        self, work: Coroutine[Any, Any, T], timeout: float = float("inf")
    ) -> asyncio.Task[T] | Literal["timeout", "stopped"]:
        """Run the work, renewing its lease, and return its finished task or why it was ended."""
        started = self._loop.time()
        task = self._loop.create_task(work)
        task.add_done_callback(self._wake)
        renew_at, deadline = started + RENEW_SECONDS, started + timeout
        try:
            # Work that never waits is done after this, and needs no timer.
            await asyncio.sleep(0)
            while not task.done():
                now = self._loop.time()
                if self._stopped or now >= deadline:
                    return "stopped" if self._stopped else "timeout"
                if now >= renew_at:
                    renew_at = now + RENEW_SECONDS
                    self._renew(Lease, elapsed=now - started).add_done_callback(self._on_leased)
                await self._wait_for_news(min(renew_at, deadline) - now)
            return task
        finally:
            if task.cancel():
                self._ticket.straggler = task

    def _on_leased(self, ack: asyncio.Future[None]) -> None:
        if not ack.cancelled() and ack.exception() is None:
            self._ticket.settle()


class Holds:
    """Listens in `signals`, from a position that is fixed before any claim is made."""

    _follower: Follower

    def __init__(self, deployment: Deployment) -> None:
        self.deployment, self.bus = deployment, deployment.bus
        key = secrets.token_hex(10)
        self._partition = deployment.partition(SIGNALS, key)
        self.address = WorkerAddress(key=key, partition=self._partition.number)
        self._by_nonce: dict[str, Hold] = {}

    async def __aenter__(self) -> Self:
        end = (await self.bus.spans(SIGNALS.name))[self._partition].end
        self._follower = self.bus.follow({self._partition: end}, self._read)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._follower.close()

    async def _read(self, records: Sequence[Delivery]) -> None:
        for record in records:
            if record.key != self.address.key:
                continue
            try:
                signal = _decode_signal(record.value)
            except (Unreadable, NewerFormat) as error:
                log.error("Ignoring a signal: %s", error)
                continue
            if hold := self._by_nonce.get(signal.nonce):
                hold.hear(signal)

    @contextmanager
    def hold(self, job: Job, ticket: Ticket) -> Iterator[Hold]:
        hold = Hold(self, job, ticket)
        self._by_nonce[name := veiled(hold.nonce)] = hold
        try:
            yield hold
        finally:
            del self._by_nonce[name]
