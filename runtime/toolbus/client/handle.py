"""`RunHandle`: one submitted run, as its caller holds it."""

from collections.abc import AsyncIterator

from toolbus.bus import acknowledged
from toolbus.namespace import Namespace
from toolbus.runs.follower import RunFollower
from toolbus.wire.events import Event
from toolbus.wire.inbox import Cancel
from toolbus.wire.reports import RunResult


class RunHandle:
    """Dropping a handle does not stop its run."""

    def __init__(self, namespace: Namespace, follower: RunFollower, conversation: str) -> None:
        self.id, self.conversation = follower.run, conversation
        self._namespace, self._follower = namespace, follower

    def __repr__(self) -> str:
        return f"RunHandle({self.id!r})"

    async def events(self) -> AsyncIterator[Event]:
        """The run's events from its first, once each and in order, ending with the run.

        Streamed text and tool progress come among them, from the time of the submit.
        """
        async for event in self._follower.events():
            yield event

    async def result(self) -> RunResult:
        """Wait for the run to end. A run that fails is a result too, not an exception."""
        return await self._follower.result()

    async def cancel(self) -> None:
        """Ask for the run to end. `result()` says whether it was in time."""
        cancel = Cancel(id=self.id, stamp=self._follower.stamp or None)
        await acknowledged([self._namespace.post(cancel)])
