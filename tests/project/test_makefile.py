import subprocess

from tests.project.pages import ROOT


def test_an_old_python_is_refused_before_anything_is_set_up(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys\nsys.version_info = (3, 10, 9)\n")
    python = f"PYTHON=env PYTHONPATH={tmp_path} python3"

    done = subprocess.run(
        ["make", "demo", python, f"VENV={tmp_path / 'venv'}"],
        cwd=ROOT,
        capture_output=True,
        text=True,
    )

    assert done.returncode != 0
    assert "toolbus needs Python 3.11 or newer" in done.stderr
    assert not (tmp_path / "venv").exists()
