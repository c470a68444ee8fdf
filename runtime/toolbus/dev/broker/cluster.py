"""Starting and stopping a local cluster."""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO, Self

from toolbus.dev.broker.children import Child, Children
from toolbus.dev.broker.directory import cluster_id, lock_directory
from toolbus.dev.broker.jars import KAFKA_VERSION, ensure_jars, find_java
from toolbus.dev.broker.nodes import (
    HOST,
    Node,
    brokers_known_to,
    format_command,
    free_ports,
    serve_command,
    settings,
    why_unusable,
)
from toolbus.errors import ConfigError, ToolbusError

_START_SECONDS = 90
# Logs close in about a second. The last controller of three would then wait 5 s for a successor.
_STOP_SECONDS = 3
_WATCH_SECONDS = 0.1


class LocalKafka:
    """Apache Kafka on loopback, with one node or three. Its data stays in `directory`.

    The nodes listen on `port`, `port + 1` and `port + 2`, or on free ports if it is None.
    `report` is given one line for each slow step, and `overrides` gives a node further settings.
    """

    def __init__(
        self,
        directory: Path,
        *,
        port: int | None = None,
        nodes: int = 1,
        report: Callable[[str], None] = lambda line: None,
        overrides: Callable[[Node], Mapping[str, str]] = lambda node: {},
        format_options: Sequence[str] = (),
    ) -> None:
        self._overrides, self._format_options = overrides, format_options
        self._directory = directory.absolute()
        self._nodes = _plan_nodes(self._directory, port, nodes)
        self._report = report
        self._starting = threading.Lock()
        self._children = Children()
        self._servers: dict[int, Child] = {}
        self._directory_lock: IO[bytes] | None = None

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    @property
    def url(self) -> str:
        return "kafka://" + ",".join(f"{HOST}:{node.port}" for node in self._nodes)

    @property
    def pids(self) -> list[int]:
        """The process ids of the running nodes, in node order."""
        return [self._servers[node.id].pid for node in self._nodes if self._is_running(node)]

    def start(self) -> None:
        """Start the nodes that are down, and block until each node knows all the brokers.

        If that fails, the whole cluster is stopped.
        """
        try:
            with self._starting:
                self._start()
        except BaseException as error:
            self._shut_down(grace=0)
            if isinstance(error, OSError):
                raise ToolbusError(
                    f"Kafka cannot start: {error}. Check that the path is a writable directory."
                ) from error
            raise

    def stop(self) -> None:
        """End every node, and any `start` that is under way in another thread."""
        self._shut_down(_STOP_SECONDS)

    def kill(self, node: int) -> None:
        """End one node, counted from 0, with SIGKILL. `start` brings it back."""
        if node not in range(len(self._nodes)):
            raise ConfigError(f"There is no node {node}. The last is {len(self._nodes) - 1}.")
        if server := self._servers.get(node):
            server.kill()

    def wait(self) -> None:
        """Block until a node exits, and raise to say why. After `stop`, return instead."""
        children = self._children
        while self._servers:
            exit_ = self._first_exit()
            if children.closed:
                return
            if exit_:
                raise ToolbusError(exit_)
            time.sleep(_WATCH_SECONDS)

    def _start(self) -> None:
        if self._children.closed:
            self._children, self._servers = Children(), {}
        self._directory_lock = self._directory_lock or lock_directory(self._directory)
        if down := [node for node in self._nodes if not self._is_running(node)]:
            self._launch(down)
        if not self._children.wait_until(self._ready, _START_SECONDS):
            logs = ", ".join(str(node.log) for node in self._nodes)
            raise ToolbusError(f"Kafka was not ready after {_START_SECONDS} s. See {logs}.")

    def _launch(self, nodes: list[Node]) -> None:
        java = find_java()
        for node in nodes:
            _require_free_ports(node)
        cluster = cluster_id(self._directory, len(self._nodes))
        jars = ensure_jars(self._children, self._report)
        self._report(f"Starting Apache Kafka {KAFKA_VERSION} in {self._directory}")
        for node in nodes:
            node.folder.mkdir(exist_ok=True)
            node.settings_file.write_text(settings(node, self._nodes, self._overrides(node)))
        blank = [node for node in nodes if not node.format_mark.exists()]
        self._format(blank, [*format_command(java, jars, cluster), *self._format_options])
        self._servers = self._servers | {
            node.id: self._children.spawn(serve_command(java, jars), node.log) for node in nodes
        }

    def _format(self, nodes: list[Node], command: list[str]) -> None:
        runs = {node: self._children.spawn(command, node.log) for node in nodes}
        self._children.wait_until(
            lambda: not any(run.running for run in runs.values()), _START_SECONDS
        )
        for node, run in runs.items():
            run.kill()
            if run.status != 0:
                raise ToolbusError(f"Kafka node {node.id} could not be formatted: {run.failure()}")

    def _ready(self) -> bool:
        if (exit_ := self._first_exit()) and not self._children.closed:
            raise ToolbusError(exit_)
        # Ask every node: its peers go on listing a killed one for a while.
        return all(brokers_known_to(node.port) == len(self._nodes) for node in self._nodes)

    def _is_running(self, node: Node) -> bool:
        server = self._servers.get(node.id)
        return server is not None and server.running

    def _first_exit(self) -> str | None:
        for node, server in self._servers.items():
            if not server.running:
                return f"Kafka node {node} stopped: {server.failure()}"
        return None

    def _shut_down(self, grace: float) -> None:
        try:
            self._children.close(grace)
        finally:
            lock, self._directory_lock = self._directory_lock, None
            if lock:
                lock.close()


def _plan_nodes(directory: Path, port: int | None, nodes: int) -> list[Node]:
    if nodes not in (1, 3):
        raise ConfigError(
            f"A local cluster has 1 node or 3, not {nodes}. Choose 3 to survive the loss of one."
        )
    if port is not None and not 1 <= port <= 65536 - nodes:
        raise ConfigError(f"Port {port} is out of range. Choose from 1 to {65536 - nodes}.")
    ports = free_ports(nodes) if port is None else range(port, port + nodes)
    controller_ports = free_ports(nodes, avoid=ports)
    return [Node(i, directory / f"node-{i}", ports[i], controller_ports[i]) for i in range(nodes)]


def _require_free_ports(node: Node) -> None:
    for port in (node.port, node.controller_port):
        if cause := why_unusable(port):
            raise ToolbusError(
                f"Kafka cannot listen on {HOST}:{port}: {cause}. "
                "Stop what is using that port, or choose another."
            )
