"""Child processes that cannot outlive their owner."""

import os
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from toolbus.errors import ToolbusError
from toolbus.wire.text import printable, shorten

_POLL_SECONDS = 0.05

# The program replaces the shell and keeps its pid. A subshell stays behind and kills their
# process group when our end of the pipe closes, which happens even if this process is killed.
_KILL_WITH_PARENT = 'exec 3<&0; (read _ <&3; kill -s KILL 0) & exec "$@" </dev/null 3<&-'


class Child:
    """A program that runs in the folder of its log file."""

    def __init__(self, command: Sequence[str], log: Path) -> None:
        self.log = log
        with log.open("ab") as output:
            self._log_start = output.tell()
            self._process = subprocess.Popen(
                ["/bin/sh", "-c", _KILL_WITH_PARENT, "sh", *command],
                cwd=log.parent,
                # In an ASCII locale, Java cannot open a path with other letters in it.
                env=os.environ | {"LC_ALL": "C.UTF-8"},
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self.pid = self._process.pid

    @property
    def status(self) -> int | None:
        return self._process.poll()

    @property
    def running(self) -> bool:
        return self.status is None

    def terminate(self) -> None:
        self._process.terminate()

    def kill(self, after: float = 0) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(after)
        self._process.kill()
        self._process.wait()
        if self._process.stdin:
            self._process.stdin.close()

    def failure(self) -> str:
        """Say how the program ended, with the cause from its output and the path of its log."""
        status = self.status or 0
        if status < 0:
            return f"it was ended by signal {-status}. Its log is {self.log}."
        try:
            output = self.log.read_bytes()[self._log_start :].decode(errors="replace")
        except OSError:
            output = ""
        return f"it exited with status {status} ({cause_in(output)}). Its log is {self.log}."


def cause_in(output: str) -> str:
    """Return the line of a Java program's output that is most likely to say why it failed."""
    lines = [line.strip() for line in output.splitlines() if line.strip()]
    candidates = [
        *(line for line in reversed(lines) if line.startswith("Caused by: ")),
        *(line for line in reversed(lines) if "Exception: " in line),
        *(line for line in lines if "error" in line.lower()),
        *reversed(lines),
        "no output",
    ]
    return shorten(printable(candidates[0]), 600)


class Children:
    """Starts programs and waits for them. `close`, from any thread, stops both."""

    def __init__(self) -> None:
        self._children: list[Child] = []
        self._spawning = threading.Lock()
        self.closed = False

    def spawn(self, command: Sequence[str], log: Path) -> Child:
        with self._spawning:
            self._require_open()
            self._children.append(Child(command, log))
            return self._children[-1]

    def wait_until(self, condition: Callable[[], bool], seconds: float) -> bool:
        """Whether the condition came true in time."""
        deadline = time.monotonic() + seconds
        while True:
            met = condition()
            self._require_open()
            if met or time.monotonic() > deadline:
                return met
            time.sleep(_POLL_SECONDS)

    def close(self, grace: float) -> None:
        with self._spawning:
            self.closed = True
        deadline = time.monotonic() + grace
        try:
            for child in self._children:
                child.terminate()
            for child in self._children:
                child.kill(after=max(0, deadline - time.monotonic()))
        finally:
            # A second Ctrl-C cuts the grace short.
            for child in self._children:
                child.kill()

    def _require_open(self) -> None:
        if self.closed:
            raise ToolbusError("Kafka was stopped while it was starting.")
