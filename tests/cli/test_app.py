import sys

import pytest

from toolbus.app import load_app
from toolbus.errors import ConfigError

SOURCE = '''\
from toolbus import Agent, tool

@tool
def greet() -> None:
    """Café."""

listed = [greet, Agent("a", model="openai:any")]
'''


@pytest.fixture(autouse=True)
def _own_imports(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.mark.parametrize(
    "saved",
    [SOURCE.encode(), SOURCE.replace("\n", "\r\n").encode("utf-8-sig")],
    ids=["plain", "windows"],
)
def test_a_file_gives_each_tool_and_agent_once(saved, tmp_path):
    (tmp_path / "my shop.v2.py").write_bytes(saved)

    app = load_app("my shop.v2.py")

    assert app.name == "my-shop-v2"
    assert [tool.definition.description for tool in app.tools] == ["Café."]
    assert [agent.name for agent in app.agents] == ["a"]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def f(:", "SyntaxError.*line 1"),
        ("\nimport not_installed", "No module named 'not_installed'.*line 2"),
        ("raise SystemExit(4)", "SystemExit: 4"),
        (SOURCE + "twin = tool(lambda: 1, name='greet')", "Two tools are named 'greet'"),
    ],
)
def test_a_broken_file_is_explained(source, message, tmp_path):
    (tmp_path / "broken.py").write_text(source, encoding="utf-8")

    with pytest.raises(ConfigError, match=message):
        load_app("broken.py")


@pytest.mark.parametrize(
    ("target", "message"),
    [("gone.py", "no file"), ("gone.app", "no module"), (".", "a folder"), ("", "cannot name")],
)
def test_what_is_no_app_is_explained(target, message):
    with pytest.raises(ConfigError, match=f"{message}.*APP is a Python file"):
        load_app(target)
