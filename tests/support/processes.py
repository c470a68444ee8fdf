"""The `toolbus` command, in processes of its own."""

import asyncio
import os
import re
import secrets
import signal
import subprocess
import sys
import urllib.error
import urllib.request
from pathlib import Path

import pytest

from tests.support.waiting import eventually

TOOLBUS = [sys.executable, "-m", "toolbus"]
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def new_namespace():
    return f"test-{secrets.token_hex(4)}"


class Service:
    """One role, with its probes on a free port."""

    def __init__(self, arguments, env, log: Path):
        self.log = log
        with log.open("wb") as output:
            self.process = subprocess.Popen(
                [*TOOLBUS, *map(str, arguments), "--port", "0"],
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )

    @property
    def url(self):
        address = re.search(r"http://127\.0\.0\.1:\d+", self.log.read_text())
        return address and address[0]

    def _probe(self, path):
        assert self.process.poll() is None, self.log.read_text()
        if not self.url:
            return None, "not listening yet"
        try:
            with _DIRECT.open(self.url + path, timeout=10) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()

    async def probe(self, path):
        return await asyncio.to_thread(self._probe, path)

    async def answers(self, path, status, saying="", seconds=60):
        async def does():
            found, text = await self.probe(path)
            return found == status and saying in text

        await eventually(does, seconds)

    async def ready(self, seconds=60):
        await self.answers("/readyz", 200, seconds=seconds)
        return self

    def send_signal(self, number):
        self.process.send_signal(number)

    async def stop(self, number=signal.SIGTERM):
        """Returns the exit code."""
        self.send_signal(number)
        return await asyncio.to_thread(self.process.wait, 90)


class Stack:
    """Services and commands that share a bus and a namespace. Leaving it kills the services."""

    def __init__(self, bus, folder: Path, partitions=2):
        self.bus, self.namespace, self.folder = bus, new_namespace(), folder
        self.env = {
            "TOOLBUS_BUS": bus,
            "TOOLBUS_NAMESPACE": self.namespace,
            "TOOLBUS_PARTITIONS": str(partitions),
        }
        self.services = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for service in self.services:
            service.process.kill()
            service.process.wait()

    def start(self, *arguments, env=None):
        log = self.folder / f"{len(self.services)}-{arguments[0]}.log"
        self.services.append(Service(arguments, os.environ | self.env | (env or {}), log))
        return self.services[-1]

    async def ready(self):
        for service in self.services:
            if service.process.poll() is None or service.process.returncode > 0:
                await service.ready()

    async def command(self, *arguments, env=None, **options):
        return await asyncio.to_thread(toolbus, *arguments, env=self.env | (env or {}), **options)


def toolbus(*arguments, env=None, input="", cwd=None, timeout=60):
    """Run a command to its end."""
    return subprocess.run(
        [*TOOLBUS, *map(str, arguments)],
        env=os.environ | (env or {}),
        input=input,
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=timeout,
    )


@pytest.fixture
def stack(kafka, tmp_path):
    with Stack(kafka.url, tmp_path) as services:
        yield services
