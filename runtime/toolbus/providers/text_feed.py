"""A streamed reply's text, passed on as it arrives."""

from collections.abc import Callable

from toolbus.providers.replies import mend


class TextFeed:
    """Every piece is valid Unicode, even where a stream splits a surrogate pair."""

    def __init__(self, on_text: Callable[[str], None]) -> None:
        self._on_text = on_text
        self._given: list[str] = []
        self._held = ""

    @property
    def started(self) -> bool:
        return bool(self._given or self._held)

    def add(self, piece: str) -> None:
        text, self._held = self._held + piece, ""
        if "\ud800" <= text[-1:] <= "\udbff":
            text, self._held = text[:-1], text[-1]
        self._give(mend(text))

    def catch_up(self, whole: str) -> None:
        """Pass on what is missing from the text so far, as a server may leave pieces out."""
        given, whole, self._held = "".join(self._given), mend(whole), ""
        if whole.startswith(given):
            self._give(whole[len(given) :])

    def _give(self, text: str) -> None:
        if text:
            self._given.append(text)
            self._on_text(text)
