"""What a tool returns to have other tools called."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from toolbus.tools.secrets import read_secret
from toolbus.wire.base import JsonObject
from toolbus.wire.work import Resumption


@dataclass(frozen=True, slots=True, kw_only=True)
class Context:
    """A parameter of this type is filled in by the executor, and hidden from the model."""

    values: Mapping[str, Any] = field(default_factory=dict)
    """What the caller submitted with the run, such as a tenant or a user."""
    tool: str = ""
    """The name of the tool. Empty in a guard on an agent's input or output."""
    call_id: str = ""
    """The same on every attempt, so it serves as an idempotency key."""
    deadline: float = math.inf
    """Unix time at which this attempt times out."""
    resources: Any = None
    """What the app's `lifespan` yielded."""
    resumed: Resumption | None = None
    """If the tool returned a `Step` before: its `state`, and the `results` of its calls."""
    on_progress: Callable[[str], None] | None = field(default=None, repr=False)
    """Set by the executor, or by a test that wants to see what `progress` is given."""

    def progress(self, text: str) -> None:
        """Tell whoever follows the run how the call is going. The model never sees it."""
        if self.on_progress:
            self.on_progress(str(text))

    def secret(self, name: str) -> str:
        """The variable of that name, or else the file in TOOLBUS_SECRETS_DIR (/run/secrets).

        From then on its value is masked in this process's results, errors, progress and logs.
        """
        return read_secret(name)


@dataclass(frozen=True, slots=True)
class Step:
    """The calls are screened and run like a model's, and the tool holds no worker meanwhile.

    It is then called again, on any replica, with `Context.resumed`.
    """

    calls: Sequence[tuple[str, JsonObject]]
    """Names with their arguments. They run in parallel."""
    state: str = ""
