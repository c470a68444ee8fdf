"""What a tool returns to have other tools called."""

from collections.abc import Sequence
from dataclasses import dataclass

from toolbus.wire.base import JsonObject


@dataclass(frozen=True, slots=True)
class Step:
    """The calls are screened and run like a model's, and the tool holds no worker meanwhile.

    It is then called again, on any replica, with `Context.resumed`.
    """

    calls: Sequence[tuple[str, JsonObject]]
    """Names with their arguments. They run in parallel."""
    state: str = ""
