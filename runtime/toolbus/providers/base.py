"""What a model worker asks of a provider."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

from toolbus.wire.transcript import Entry, Prefix, Reply, Stop, Usage


@dataclass(frozen=True, slots=True)
class Prompt:
    model: str
    """`provider:name`."""
    prefix: Prefix
    transcript: Sequence[Entry]
    """A reply with calls is always followed by its bundle. A run that ended early leaves a user
    message straight after another, or after a bundle. Replies may be another provider's."""
    stream: bool = True
    max_output_tokens: int | None = None

    @property
    def model_name(self) -> str:
        return self.model.partition(":")[2]


@dataclass(frozen=True, slots=True)
class Completion:
    reply: Reply
    stop: Stop = "done"
    usage: Usage = field(default_factory=Usage)


class ProviderError(Exception):
    """A model call failed. The message is for the run's owner: the cause and the next step."""

    def __init__(
        self, reason: str, message: str, *, retry: bool = False, retry_after: float | None = None
    ) -> None:
        super().__init__(message)
        self.reason = reason
        self.retry = retry
        self.retry_after = retry_after


class Provider(Protocol):
    async def complete(self, prompt: Prompt) -> Completion:
        """Make one attempt, or raise `ProviderError`. Cancelling it closes the request."""

    async def close(self) -> None: ...
