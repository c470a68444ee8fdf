import os
import shlex

import pytest


@pytest.fixture
def install(tmp_path, monkeypatch):
    """A machine with no Java, Maven or jars, and a way to put shell scripts in their place."""
    folder = tmp_path / "bin"
    folder.mkdir()
    real_path = shlex.quote(os.environ["PATH"])
    monkeypatch.setenv("PATH", str(folder))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv("JAVA_HOME", raising=False)

    def install(name: str, script: str) -> None:
        program = folder / name
        program.write_text(f"#!/bin/sh\nPATH={real_path}\n{script}\n")
        program.chmod(0o755)

    return install
