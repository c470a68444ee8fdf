"""Mistakes that need no deployment. Those that do are in test_deployment.py."""

import socket

import pytest

from tests.cli.checks import DESK, assert_refused
from tests.support.processes import toolbus

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("flags", "code", "phrases"),
    [
        (["--agent", "parot"], 2, ["no agent named 'parot'", "parrot"]),
        (["--agent", "typo"], 1, ["'ecko', which is not in the catalog", "Did you mean echo?"]),
        (["--agent", "keyless"], 1, ["ANTHROPIC_API_KEY is not set"]),
        ([], 2, ["several agents", "--agent"]),
        (["--context", "[1]"], 2, ["must be a JSON object"]),
    ],
    ids=["unknown agent", "unknown tool", "missing key", "no agent chosen", "context"],
)
def test_a_run_that_cannot_work_says_why(flags, code, phrases):
    assert_refused(toolbus("run", DESK, "hello", *flags), code, *phrases)


@pytest.mark.parametrize(
    "command", [["submit", "parrot", "hello"], ["executor", DESK], ["demo"]], ids=lambda c: c[0]
)
def test_an_unreachable_broker_is_named(command):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        done = toolbus(*command, "--bus", f"kafka://{address}")

    assert_refused(done, 3, f"Cannot reach Kafka at {address}", "toolbus broker")


@pytest.mark.parametrize("command", [["run", "app.py", "hello"], ["executor", "app"]])
def test_an_app_that_does_not_import_is_reported_with_its_line(command, tmp_path):
    (tmp_path / "app.py").write_text("import json\njson.loads('')\n")

    done = toolbus(*command, cwd=tmp_path)

    assert_refused(done, 2, "Cannot import app", "JSONDecodeError", "app.py, line 2")


def test_a_role_refuses_a_bus_that_serves_one_process():
    assert_refused(toolbus("aggregator", "--bus", "memory://"), 2, "serves one process")


def test_looking_into_a_mistyped_file_does_not_create_it(tmp_path):
    done = toolbus("topics", "--bus", "sqlite:///typo.db", cwd=tmp_path)

    assert_refused(done, 2, "There is no file typo.db")
    assert not list(tmp_path.iterdir())
