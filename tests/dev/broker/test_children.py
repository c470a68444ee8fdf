import os
import subprocess
import sys

import pytest

from toolbus.dev.broker.children import Children, cause_in
from toolbus.errors import ToolbusError

OWNER = """
import pathlib, sys
from toolbus.dev.broker.children import Children
fifo = pathlib.Path(sys.argv[1])
children = Children()
children.spawn(["sh", "-c", "exec sleep 300 > fifo"], fifo.with_name("log"))
sys.stdin.read()
"""


@pytest.mark.timeout(30)
def test_child_dies_with_a_killed_owner(tmp_path):
    fifo = tmp_path / "fifo"
    os.mkfifo(fifo)
    with (
        subprocess.Popen([sys.executable, "-c", OWNER, fifo], stdin=subprocess.PIPE) as owner,
        fifo.open("rb") as held_by_child,
    ):
        owner.kill()

        assert held_by_child.read() == b""


def test_close_kills_a_child_that_ignores_sigterm_and_starts_no_more(tmp_path):
    children = Children()
    child = children.spawn(["sh", "-c", "trap '' TERM; echo up; exec sleep 300"], tmp_path / "log")
    assert children.wait_until(lambda: child.log.read_text() == "up\n", 30)

    children.close(grace=0.05)

    assert "signal 9" in child.failure()
    with pytest.raises(ToolbusError, match="stopped"):
        children.spawn(["true"], tmp_path / "log")


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        ("ERROR x\na.Exception: y\n\tat z\nCaused by: full disk\n\tat z", "Caused by: full disk"),
        ("ERROR Exiting\na.ConfigException: bad\n\tat z", "a.ConfigException: bad"),
        ("[INFO] a\n[ERROR] no route\n[ERROR] See the help", "[ERROR] no route"),
        ("first\nlast\n", "last"),
        ("", "no output"),
    ],
)
def test_the_most_telling_line_is_the_cause(output, cause):
    assert cause_in(output) == cause
