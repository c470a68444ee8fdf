"""What a test's `respond` is shown and may answer, whatever the API."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Say:
    text: str = ""
    calls: Sequence[tuple[str, dict | str]] = ()
    """Names with their arguments. A string is sent as the arguments' JSON text, valid or not."""


@dataclass(frozen=True)
class Fail:
    status: int
    retry_after: float | None = None


@dataclass(frozen=True)
class Raw:
    """An answer in one API's own terms, for tests of the adapters."""

    body: Any
    """Text is sent as it is, and a list as a stream of those events. A dict is the JSON body;
    with status 200 it is streamed if the request asks for that."""
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=dict)
    hang_up: bool = False
    """Drop the connection after the body, without ending the response."""


@dataclass(frozen=True)
class Result:
    name: str
    arguments: dict
    content: str
    is_error: bool
    attachments: list[tuple[str, bytes]] = field(default_factory=list)


@dataclass
class Seen:
    body: dict
    model: str
    tools: list[str]
    user_texts: list[str] = field(default_factory=list)
    attachments: list[tuple[str, bytes]] = field(default_factory=list)
    """The media type and bytes of each attachment in user input."""
    turn: int = 0
    """How many replies follow the last user text."""
    results: list[Result] = field(default_factory=list)
    """The latest bundle after the last user text."""
    all_results: list[Result] = field(default_factory=list)
    """Every result in the conversation, those of earlier runs included."""

    def add_user_text(self, text: str) -> None:
        self.user_texts.append(text)
        self.turn = 0
        self.results = []

    def add_bundle(self, results: list[Result]) -> None:
        self.results = results
        self.all_results += results
