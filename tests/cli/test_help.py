import re

from typer.testing import CliRunner

from tests.support.processes import toolbus
from toolbus.cli import app


def test_help_loads_nothing_heavy():
    done = toolbus("--help", env={"PYTHONPROFILEIMPORTTIME": "1"})

    loaded = set(re.findall(r"\| +(\w+)", done.stderr))
    assert done.returncode == 0
    assert "Exit codes" in done.stdout
    assert "typer" in loaded
    assert not loaded & {"pydantic", "anthropic", "openai", "aiokafka", "jsonschema_rs"}


def test_the_version_is_printed():
    assert re.fullmatch(r"toolbus \d+\.\d+\S*\n", CliRunner().invoke(app, ["--version"]).output)
