import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.programs import missing, program

ROOT = Path(__file__).parents[2]
RELEASE = "93913ea"


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    """The environment in which a process runs the released toolbus, installed from git history."""
    folder = tmp_path_factory.mktemp("released")
    archive, target = folder / "toolbus.tar.gz", folder / "site"
    git = [program("git"), "archive", "--prefix=toolbus/", "--output", archive, RELEASE]
    if subprocess.run(git, cwd=ROOT, capture_output=True).returncode:
        missing(f"commit {RELEASE} is not in this clone's history")
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", target]
    subprocess.run([*pip, archive], check=True, capture_output=True, timeout=300)
    env = {"PYTHONPATH": os.pathsep.join(map(str, [target, ROOT]))}
    check = "import toolbus.wire.base as base; assert base.FORMAT_VERSION == 1"
    subprocess.run([sys.executable, "-c", check], env=os.environ | env, check=True)
    return env
