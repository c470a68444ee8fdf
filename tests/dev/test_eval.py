import json

import pytest

from tests.cli.checks import assert_refused, parsed
from tests.support.processes import toolbus
from toolbus.dev.evaluation import Expected, score
from toolbus.wire.reports import CallReport

pytestmark = pytest.mark.slow

APP = """
from pathlib import Path
from toolbus import Agent, tool
from toolbus.testing import ScriptedModel, call

@tool(effect="read")
def weather(city: str, unit: str = "C") -> str:
    return "sunny"

@tool
def email(to: str) -> None:
    Path("sent").write_text(to)

def model(seen):
    asked = [word.split(":") for word in seen.input.split() if ":" in word]
    calls = [call(name, **{"to" if name == "email" else "city": value}) for name, value in asked]
    return "Done." if seen.turn or not calls else calls

agent = Agent("helper", model=ScriptedModel(model), tools=[weather, email])
"""
OSLO = {"tool": "weather", "arguments": {"city": "Oslo"}}
CASES = [
    {"input": "weather:Oslo email:ada", "calls": [{"tool": "email"}, OSLO]},
    {"id": "city", "input": "weather:Bern", "calls": [OSLO]},
    {"input": "hello", "calls": [OSLO]},
    {"input": "weather:Rome", "calls": []},
]


@pytest.fixture
def evaluate(tmp_path):
    (tmp_path / "app.py").write_text(APP)

    def run(text, *flags):
        (tmp_path / "cases.jsonl").write_text(text, newline="")
        return toolbus("eval", "app.py", "cases.jsonl", *flags, cwd=tmp_path)

    return run


def test_calls_are_counted_and_writes_run_only_when_asked(evaluate, tmp_path):
    done = evaluate("\ufeff" + "\r\n".join(map(json.dumps, CASES)) + "\r\n\r\n")

    assert done.returncode == 1, done.stderr
    assert done.stdout.splitlines() == [
        'city: wrong: weather(city="Bern") instead of weather(city="Oslo")',
        'line 3: missed: weather(city="Oslo")',
        'line 4: needless: weather(city="Rome")',
        "TOOL     RIGHT  WRONG  MISSED  NEEDLESS",
        "email    1      0      0       0",
        "weather  1      1      1       1",
        "1 of 4 passed. Calls: 2 right, 1 wrong, 1 missed, 1 needless.",
    ]
    assert not (tmp_path / "sent").exists()

    totals = parsed(evaluate(json.dumps(CASES[0]), "--run-writes", "--repeat=2", "--json"))
    assert (totals["passed"], totals["right"], (tmp_path / "sent").read_text()) == (2, 4, "ada")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "has no cases"),
        ('\n{"input": "x", "call": []}', "line 2: call"),
        ("[", "line 1: Invalid JSON"),
    ],
)
def test_a_bad_file_is_refused_with_its_line(evaluate, text, cause):
    assert_refused(evaluate(text), 2, cause, "such as")


@pytest.mark.parametrize(
    ("expected", "made", "verdicts"),
    [
        ([("a", {}), ("a", {"n": 1})], [("a", {"n": 1}), ("a", {"n": 2})], "right right"),
        ([("a", {})], [("a", {}), ("a", {})], "right needless"),
        ([("a", {})], [("b", {})], "wrong"),
        ([("a", {"n": [1]})], [("search_tools", {}), ("a", {"n": [1.0], "m": 2})], "right"),
    ],
)
def test_calls_are_paired_as_well_as_they_can_be(expected, made, verdicts):
    marks = score(
        [Expected(tool=tool, arguments=arguments) for tool, arguments in expected],
        [CallReport(id="", tool=tool, arguments=given, status="ok") for tool, given in made],
    )

    assert [mark.verdict for mark in marks] == verdicts.split()
