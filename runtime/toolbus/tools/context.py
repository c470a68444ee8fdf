"""What a tool knows about a call, besides its arguments."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, slots=True, kw_only=True)
class Context:
    """A parameter of this type is filled in by the executor, and hidden from the model."""

    values: Mapping[str, Any] = field(default_factory=dict)
    """What the caller submitted with the run, such as a tenant or a user."""
    call_id: str = ""
    """The same on every attempt, so it serves as an idempotency key."""
    deadline: float = math.inf
    """Unix time at which this attempt times out."""
    resources: Any = None
    """What the app's `lifespan` yielded."""
