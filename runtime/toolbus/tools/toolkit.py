"""`Toolkit`: a group of tools that is known only once it has started, and that may change."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager

from toolbus.tools.base import Tool
from toolbus.wire.topics import Topic, tool_topic, toolkit_topic

Announce = Callable[[Sequence[Tool]], Awaitable[None]]


class Toolkit(ABC):
    """A toolkit is accepted wherever a tool is. Its tools share one topic and one `concurrency`."""

    name: str
    concurrency: int = 16

    @property
    def patterns(self) -> Sequence[str]:
        """The name patterns that this toolkit stands for when an agent lists it in `tools`."""
        return [f"{self.name}_*"]

    @abstractmethod
    def serve(self, announce: Announce) -> AbstractAsyncContextManager[None]:
        """Return a context manager that the executor holds open while it runs.

        The manager must await `announce` with all the tools before it yields, and again whenever
        they change. A tool whose name is taken is logged and left out.
        """


def topic_of(served: Tool | Toolkit) -> Topic:
    if isinstance(served, Tool):
        return tool_topic(served.name, served.partitions)
    return toolkit_topic(served.name)
