"""`Client`: how an application talks to a deployment."""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack
from typing import Any, Self

from pydantic import ValidationError

from toolbus.bus import MAX_BACKLOG_BYTES, Bus, Delivery, acknowledged, check_name, open_bus
from toolbus.client.handle import Handles, RunHandle
from toolbus.client.messages import check_call_id, check_conversation, check_run_id, new_message
from toolbus.errors import BusUnavailable, ConfigError, NotFound
from toolbus.namespace import AgentCatalog, Namespace, find_namespace
from toolbus.runs.feed import Feed
from toolbus.runs.history import RunHistories, unfolded_message
from toolbus.runs.view import RunView
from toolbus.wire.attachments import Attachment
from toolbus.wire.base import describe_problems
from toolbus.wire.events import Event
from toolbus.wire.ids import key_of_conversation, new_stamp, run_id, run_of
from toolbus.wire.inbox import Cancel, Decision, Delete, Input, Message
from toolbus.wire.reports import RunResult
from toolbus.wire.text import encodable
from toolbus.wire.topics import DELTAS, EVENTS, feed_group


class Client:
    """Use as `async with Client("kafka://HOST:PORT") as client`. One serves any number of runs."""

    def __init__(self, bus: str, *, namespace: str = "toolbus") -> None:
        self._url, self._namespace = bus, namespace
        self._bus: Bus | None = None
        self._stack = AsyncExitStack()
        self._opening = asyncio.Lock()
        self._deployment: Namespace | None = None
        self._agents: AgentCatalog | None = None
        self._histories: RunHistories | None = None
        self._handles = Handles()
        self._feeds: set[Feed] = set()
        self._follows = True

    @classmethod
    def _on(cls, deployment: Namespace, *, follow: bool = True) -> Self:
        """On a bus that is open already. Without `follow`, its handles get no events."""
        client = cls("this bus", namespace=deployment.bus.namespace)
        client._bus, client._deployment, client._follows = deployment.bus, deployment, follow
        return client

    async def __aenter__(self) -> Self:
        self._bus = self._bus or await self._stack.enter_async_context(
            open_bus(self._url, self._namespace)
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        self._handles.close()
        for feed in list(self._feeds):
            await feed.close()
        self._bus = self._deployment = self._agents = self._histories = None
        await self._stack.aclose()

    async def submit(
        self,
        agent: str,
        input: str,
        *,
        attachments: Sequence[Attachment] = (),
        conversation: str | None = None,
        id: str | None = None,
        context: Mapping[str, Any] | None = None,
        repin: bool = False,
    ) -> RunHandle:
        """Start a run, and return once the bus has it.

        Args:
            agent: Its name.
            input: The user's message. It queues if the conversation has a run in progress.
            attachments: Images and documents that go with it.
            conversation: Any name. Runs that share one share their history.
            id: An idempotency key: the same again gives a handle to the first run, and logs a
                warning if the agent or the input differs.
            context: For tools to read as `Context.values`. The model never sees it.
            repin: Take the agent's instructions and tools afresh, instead of those that the
                conversation began with. This voids the provider's prompt cache.
        """
        if not isinstance(agent, str):
            raise ConfigError(f"Give the agent's name, not {agent!r}.")
        spec = await (await self._catalog()).find(agent)
        message = new_message(spec, input, attachments, conversation, id, context, repin)
        return await self._start(message, may_repeat=id is not None)

    async def run(
        self,
        agent: str,
        input: str,
        *,
        attachments: Sequence[Attachment] = (),
        conversation: str | None = None,
        id: str | None = None,
        context: Mapping[str, Any] | None = None,
        repin: bool = False,
    ) -> RunResult:
        """`submit`, then wait for the result."""
        handle = await self.submit(
            agent,
            input,
            attachments=attachments,
            conversation=conversation,
            id=id,
            context=context,
            repin=repin,
        )
        return await handle.result()

    async def get(self, run: str) -> RunResult:
        """A run as it stands now, open calls included."""
        if result := (await self._view(run)).result():
            return result
        if message := await unfolded_message(await self._open(), run):
            agent, conversation = message.agent.name, message.conversation
            return RunResult(id=run, conversation=conversation, agent=agent, status="running")
        # The aggregator may have got to it between the two looks.
        if result := (await self._view(run)).result():
            return result
        raise NotFound(
            f"There is no run {run} in namespace {self._namespace!r}. Check the id; "
            "a run is kept for as long as the `events` topic keeps records."
        )

    async def cancel(self, run: str) -> None:
        """Ask for a run to end. It does nothing to one that has ended."""
        await self.get(run)
        await self._post(Cancel(id=run))

    async def retry(self, run: str) -> RunHandle:
        """Take a failed run up from its last turn, as a new run. No finished call runs again."""
        view = await self._view(run)
        if not (view.submitted and view.final and view.final.status == "failed"):
            status = (await self.get(run)).status
            raise ConfigError(
                f"Run {run} is {status}, and only a failed run can be retried. "
                "Submit a new message to its conversation instead."
            )
        first = view.submitted
        return await self._start(
            Message(
                id=run_id(first.conversation, f"retry of {run}"),
                conversation=first.conversation,
                agent=await (await self._catalog()).find(first.agent),
                context=first.context,
                resumes=run,
                stamp=new_stamp(),
            )
        )

    async def decide(self, call: str, approve: bool, *, by: str = "", reason: str = "") -> None:
        """Answer a call that awaits approval. Of two decisions, the first on the bus counts."""
        check_call_id(call)
        if not isinstance(approve, bool):
            raise ConfigError(f"`approve` must be True or False, not {approve!r}.")
        try:
            decision = Decision(
                id=call, approve=approve, by=encodable(by), reason=encodable(reason)
            )
        except ValidationError as error:
            raise ConfigError(f"Invalid decision: {describe_problems(error)}.") from None
        view = await self._view(run_of(call))
        if call not in view.approvals:
            known = view.calls.get(call)
            state = f"its status is {known.status}" if known else "there is no such call"
            raise NotFound(f"Call {call} does not await approval: {state}.")
        await self._post(decision)

    async def delete(self, conversation: str) -> None:
        """Cancel a conversation's runs, and erase its history and its blobs."""
        key = key_of_conversation(check_conversation(conversation))
        await self._post(Delete(id=key, stamp=new_stamp()))

    async def events(self, *, group: str) -> AsyncIterator[Event]:
        """Every run's events, from where the group last stopped, or else from the oldest kept.

        Readers in one group share the runs. After a restart the last few events may come again.
        """
        feed = Feed((await self._open()).bus, feed_group(check_name("group name", group)))
        self._feeds.add(feed)
        try:
            async for event in feed.events():
                yield event
        finally:
            await feed.close()
            self._feeds.discard(feed)

    async def _view(self, run: str) -> RunView:
        return RunView.of(await (await self._history()).of(check_run_id(run)))

    async def _history(self) -> RunHistories:
        deployment = await self._open()
        self._histories = self._histories or RunHistories(deployment)
        return self._histories

    async def _start(self, message: Message, *, may_repeat: bool = False) -> RunHandle:
        deployment = await self._open()
        if deployment.bus.backlog > MAX_BACKLOG_BYTES:
            raise BusUnavailable("Too much is waiting to be sent to the bus. Submit again later.")
        handle = RunHandle(deployment, await self._history(), message)
        if self._follows:
            self._handles.add(handle, until_answered=may_repeat)
        try:
            await self._post(message)
        except BusUnavailable as error:
            hint = f"If run {message.id} does start, submitting the same `id` again finds it."
            raise BusUnavailable(f"{error} {hint}") from None
        return handle

    async def _post(self, record: Input) -> None:
        deployment, agents = await self._open(), await self._catalog()
        deployment.keyring.check_against(agents.accepted_keys)
        await acknowledged([deployment.post(record)])

    async def _open(self) -> Namespace:
        if self._bus is None:
            raise ConfigError("The client is not open. Use it inside `async with`.")
        self._deployment = self._deployment or await find_namespace(self._bus)
        if self._deployment is None:
            raise NotFound(
                f"Namespace {self._namespace!r} on {self._url} has no agents or runs. Check the "
                "namespace, or publish an agent with `toolbus agents apply APP`."
            )
        return self._deployment

    async def _catalog(self) -> AgentCatalog:
        """Also starts the one reader of events and deltas, whose position precedes any submit."""
        if self._agents:
            return self._agents
        async with self._opening:
            if self._agents is None:
                bus = (await self._open()).bus
                agents = await self._stack.enter_async_context(AgentCatalog(bus))
                if self._follows:
                    spans = await bus.spans(DELTAS.name) | await bus.spans(EVENTS.name)
                    ends = {each: span.end for each, span in spans.items()}
                    self._stack.push_async_callback(bus.follow(ends, self._read).close)
                self._agents = agents
            return self._agents

    async def _read(self, records: Sequence[Delivery]) -> None:
        # A call's last progress is sent before its result, and would be dropped after it.
        for record in sorted(records, key=lambda each: each.partition.topic != DELTAS.name):
            if self._histories:
                self._histories.note(record)
            self._handles.note(record)
