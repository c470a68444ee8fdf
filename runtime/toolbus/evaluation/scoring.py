"""The calls that a model made, against those that were expected."""

from collections.abc import Callable, Sequence
from typing import Literal

from toolbus.evaluation.cases import Expected
from toolbus.wire.base import Value
from toolbus.wire.built_in import READ_RESULT, RUN_CODE, SEARCH_TOOLS
from toolbus.wire.ids import portable_name
from toolbus.wire.reports import CallReport

Verdict = Literal["right", "wrong", "missed", "needless"]

# Means to an end, which count only where a case expects them.
_MEANS = {READ_RESULT.name, SEARCH_TOOLS.name, RUN_CODE}


class Mark(Value):
    verdict: Verdict
    expected: Expected | None = None
    made: Expected | None = None


def score(expected: Sequence[Expected], calls: Sequence[CallReport]) -> list[Mark]:
    """Order does not matter. A call made in the place of an expected one is wrong."""
    ignored = _MEANS - {each.tool for each in expected}
    made = [call for call in calls if call.tool not in ignored]
    wanted, marks = list(expected), list[Mark]()
    rounds: list[tuple[Verdict, Callable[[Expected, CallReport], bool]]] = [
        ("right", _fulfils),
        ("wrong", _same_tool),
        ("wrong", lambda *_: True),
    ]
    for verdict, fits in rounds:
        pairs = _pairs([[n for n, call in enumerate(made) if fits(e, call)] for e in wanted])
        marks += [
            Mark(verdict=verdict, expected=wanted[want], made=_shown(made[call]))
            for call, want in sorted(pairs.items())
        ]
        wanted = [each for n, each in enumerate(wanted) if n not in pairs.values()]
        made = [call for n, call in enumerate(made) if n not in pairs]
    marks += [Mark(verdict="missed", expected=each) for each in wanted]
    return marks + [Mark(verdict="needless", made=_shown(call)) for call in made]


def _shown(call: CallReport) -> Expected:
    return Expected(tool=call.tool, arguments=call.arguments)


def _same_tool(expected: Expected, call: CallReport) -> bool:
    return portable_name(expected.tool) == portable_name(call.tool)


def _fulfils(expected: Expected, call: CallReport) -> bool:
    valid = call.reason not in ("invalid_arguments", "unknown_tool", "cut_off")
    same = expected.arguments.items() <= call.arguments.items()
    return valid and same and _same_tool(expected, call)


def _pairs(candidates: Sequence[Sequence[int]]) -> dict[int, int]:
    """As many as can be had, by call: a loose expectation must not take a strict one's call."""
    taken: dict[int, int] = {}

    def place(want: int, tried: set[int]) -> bool:
        for call in sorted(candidates[want], key=taken.__contains__):
            if call not in tried:
                tried.add(call)
                if call not in taken or place(taken[call], tried):
                    taken[call] = want
                    return True
        return False

    for want in range(len(candidates)):
        place(want, set())
    return taken
