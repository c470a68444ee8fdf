"""Doing what a page of the docs tells its reader to do."""

import asyncio
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "executors/README.md", *sorted(ROOT.glob("docs/*.md"))]

_ROLES = ("aggregator", "model-worker", "executor")
_ON_PATH = {"PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])}
_PROGRAMS = {"toolbus": ["-m", "toolbus"], "pytest": ["-m", "pytest"], "python": []}


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks(text):
    return re.findall(r"^```(\w+)\n(.*?)^```$", text, re.DOTALL | re.MULTILINE)


async def follow(text, stack=None, env=None):
    """Python blocks are saved in the current folder, shell blocks are run, and each line of a text
    block must be in what the block before it printed. Returns all that was printed."""
    printed = [""]
    for name, body in re.findall(r"[Ii]n `([\w.]+)`:\n\n```\w+\n(.*?)```", text, re.DOTALL):
        Path(name).write_text(body, encoding="utf-8")
    for language, body in blocks(text):
        if language == "python":
            name = re.match(r"# (\w+\.py)\n", body)[1]
            Path(name).write_text(body, encoding="utf-8")
        elif language == "sh":
            printed.append("".join([await _run(line, stack, env) for line in body.splitlines()]))
        elif language == "text":
            for line in body.splitlines():
                assert line in printed[-1]
    return "".join(printed)


async def _run(line, stack, env):
    program, *arguments = shlex.split(line, comments=True)
    while "=" in program:
        env = (env or {}) | dict([program.split("=")])
        program, *arguments = arguments
    # The suite has its own broker, and is itself what `make` runs.
    if program == "make" or program == "npm" or arguments == ["broker"]:
        return ""
    if arguments[0] in _ROLES:
        stack.start(*arguments)
        return ""
    if stack:
        await stack.ready()
    done = await asyncio.to_thread(
        subprocess.run,
        [sys.executable, *_PROGRAMS[program], *arguments],
        env=os.environ | _ON_PATH | (stack.env if stack else {}) | (env or {}),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert done.returncode == line.endswith("# exits with 1"), done.stdout + done.stderr
    return done.stdout
