"""Tools that are known only once something has started, and that may change."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager

from toolbus.tools.base import Tool
from toolbus.wire.topics import Topic, tool_topic, toolkit_topic

Announce = Callable[[Sequence[Tool]], Awaitable[None]]


class Toolkit(ABC):
    """Goes wherever a tool does. Its tools share one topic and one `concurrency`."""

    name: str
    concurrency: int = 16

    @property
    def patterns(self) -> Sequence[str]:
        """What it stands for in an agent's `tools`."""
        return [f"{self.name}_*"]

    @abstractmethod
    def serve(self, announce: Announce) -> AbstractAsyncContextManager[None]:
        """Entered while the executor runs. Await `announce` with all the tools before yielding,
        and again whenever they change. A tool whose name is taken is logged and left out."""


def topic_of(served: Tool | Toolkit) -> Topic:
    if isinstance(served, Tool):
        return tool_topic(served.name, served.partitions)
    return toolkit_topic(served.name)
