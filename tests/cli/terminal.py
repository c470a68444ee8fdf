"""A command on a pseudo-terminal, and what a person would see there."""

import os
import pty
import re
import subprocess
import threading
from contextlib import suppress

from tests.support.processes import TOOLBUS
from tests.support.waiting import eventually

_TOKEN = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|.", re.DOTALL)


class Terminal:
    def __init__(self, *arguments, columns=100):
        self._ours, theirs = pty.openpty()
        self._received = b""
        settings = {"TERM": "xterm", "COLUMNS": str(columns), "LINES": "40"}
        self.process = subprocess.Popen(
            [*TOOLBUS, *map(str, arguments)],
            env=os.environ | settings | {"TTY_COMPATIBLE": "", "TTY_INTERACTIVE": ""},
            stdin=theirs,
            stdout=theirs,
            stderr=theirs,
        )
        os.close(theirs)
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        self._reader.join()
        os.close(self._ours)

    def _read(self):
        # Linux reports the end of a terminal's output as an error.
        with suppress(OSError):
            while data := os.read(self._ours, 65536):
                self._received += data

    @property
    def raw(self):
        return self._received.decode(errors="replace")

    @property
    def screen(self):
        """Obeys the two controls that the live view redraws with: cursor up, and erase line."""
        lines, row = [""], 0
        for token in _TOKEN.findall(self.raw):
            if token == "\n":
                row += 1
                lines += [""] * (row == len(lines))
            elif token == "\x1b[1A":
                row -= 1
            elif token == "\x1b[2K":
                lines[row] = ""
            elif token != "\r" and not token.startswith("\x1b["):
                lines[row] += token
        return "\n".join(line.rstrip() for line in lines)

    async def shows(self, pattern):
        await eventually(lambda: re.search(pattern, self.screen))

    def type(self, text):
        os.write(self._ours, text.encode())

    async def exit_code(self):
        await eventually(lambda: not self._reader.is_alive())
        return self.process.wait()
