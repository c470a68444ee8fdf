"""`Compaction`: when and how the start of a long conversation is summarised for the model."""

from dataclasses import dataclass

from toolbus.agent.model import Model
from toolbus.providers import Provider


@dataclass(frozen=True, slots=True, kw_only=True)
class Compaction:
    """Give it to `Agent(compaction=...)`. The history itself always stays whole.

    Args:
        above_tokens: The size of a request from which its start is summarised. By default that is
            80% of the model's window if the window is known. An overflow error always starts it.
        keep_turns: How many of the latest turns the model still sees whole, if they fit.
        model: The model that writes the summary. By default it is the one that takes the turn.
    """

    above_tokens: int | None = None
    keep_turns: int = 4
    model: str | Model | Provider | None = None
