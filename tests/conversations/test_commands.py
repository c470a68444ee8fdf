"""The commands for histories, on a SQLite file."""

import json
from pathlib import Path

import pytest

from tests.cli.checks import assert_refused
from tests.support.processes import toolbus

pytestmark = pytest.mark.slow

APP = Path(__file__).with_name("library.py")


def test_a_history_is_read_forked_and_imported_from_the_command_line(tmp_path):
    env = {"TOOLBUS_BUS": f"sqlite:///{tmp_path}/bus.db", "PYTHONPATH": str(APP.parents[2])}

    def printed(*arguments):
        ran = toolbus(*arguments, env=env)
        assert ran.returncode == 0, ran.stderr
        return ran.stdout

    run = json.loads(printed("run", APP, "1", "--conversation", "c", "--json"))["id"]
    printed("conversations", "fork", "c", "d")
    # As an editor on Windows would save it.
    saved = printed("conversations", "history", "d", "--json").replace("\n", "\r\n")
    (tmp_path / "past.json").write_bytes(saved.encode("utf-8-sig"))
    printed("run", APP, "2", "--conversation", "e", "--history", tmp_path / "past.json")

    shown = printed("conversations", "history", "e")
    assert shown.index("read(number=1)") < shown.index("Read 1.") < shown.index("Read 2.")
    sent = printed("runs", "prompt", run, "--turn", "2")
    assert "Read it." in sent and "page 1" in sent and "Read 1." not in sent
    outputs = ["Read 1.", "Read 2."]
    assert [
        each["output"] for each in json.loads(printed("runs", "list", "--json"))["items"]
    ] == outputs[::-1]
    assert "Raise --limit" in toolbus("runs", "list", "--limit", 1, env=env).stderr
    for flags in ([], ["--per-run"]):
        lines = printed("runs", "export", *flags).splitlines()
        assert [json.loads(line)["output"] for line in lines] == outputs
    assert_refused(
        toolbus("conversations", "history", "c", "--tenant", "x", env=env), 2, "no conversation"
    )
