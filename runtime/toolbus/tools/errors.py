"""The errors that a model gets to read."""

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Self

from toolbus.errors import ToolbusError
from toolbus.wire.text import encodable, shorten

_MAX_PROBLEMS = 10
_MAX_PATH_LENGTH = 120
_MAX_PROBLEM_LENGTH = 500

ArgumentProblem = tuple[Sequence[str | int], str]
"""A path into the arguments, and what is wrong there."""


class ToolError(Exception):
    """Raise it in a tool to refuse a call. The model reads the message, so say what to try."""

    def __init__(self, message: str) -> None:
        super().__init__(message)


class InvalidArguments(ToolbusError):
    """A call's arguments were refused before anything ran."""

    @classmethod
    def listing(cls, problems: Iterable[ArgumentProblem]) -> Self:
        lines = [f"- {describe(problem)}" for problem in islice(problems, _MAX_PROBLEMS + 1)]
        if len(lines) > _MAX_PROBLEMS:
            lines[-1] = "- There are more problems than these."
        return cls(
            "The tool was not run, because its arguments are invalid:\n"
            + "\n".join(lines)
            + "\nCorrect them and call the tool again."
        )


def describe(problem: ArgumentProblem) -> str:
    path, message = problem
    place = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
    place = encodable(place.removeprefix("."))
    if len(place) > _MAX_PATH_LENGTH:
        # The end of a path names the field that is wrong.
        half = _MAX_PATH_LENGTH // 2
        place = shorten(place, half) + place[-half:]
    message = shorten(encodable(message), _MAX_PROBLEM_LENGTH)
    return f"{place}: {message}" if place else message
