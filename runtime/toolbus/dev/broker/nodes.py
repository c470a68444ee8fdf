"""A node's ports, settings and command lines."""

import random
import socket
import struct
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from toolbus.errors import ToolbusError
from toolbus.wire.base import MIB

HOST = "127.0.0.1"

# Below the ephemeral ports of Linux and macOS, so that no outgoing connection takes the port of
# a node that is down.
_NON_EPHEMERAL_PORTS = range(10240, 32768)

# Metadata v4, correlation id 0, no client id, no topics, no auto-creation.
_METADATA_REQUEST = struct.pack(">hhihi?", 3, 4, 0, -1, 0, False)
# Size, correlation id and throttle time come before the number of brokers.
_METADATA_REPLY = struct.Struct(">12xi")

# Relative to the node's folder, so that no path has to be escaped in a properties file.
_DATA = "data"
_SETTINGS = "server.properties"
_JVM_OPTIONS = (
    "-Xms256m",
    "-Xmx1g",
    "-XX:+UseSerialGC",  # No collector threads to compete for few cores.
    "-XX:+ExitOnOutOfMemoryError",
    "-XX:-UsePerfData",  # A killed JVM would leave the file behind.
    "-Djava.net.preferIPv4Stack=true",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
    "-Dorg.slf4j.simpleLogger.showDateTime=true",
    "-Dorg.slf4j.simpleLogger.dateTimeFormat=yyyy-MM-dd HH:mm:ss.SSS",
)


def why_unusable(port: int) -> str | None:
    with socket.socket() as probe:
        # Kafka sets this too, so connections that linger after a stop do not block the port.
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((HOST, port))
        except OSError as error:
            return error.strerror or str(error)
    return None


def free_ports(count: int, avoid: Collection[int] = ()) -> list[int]:
    # The shared generator may be seeded alike in processes that pick at the same time.
    candidates = random.Random().sample(_NON_EPHEMERAL_PORTS, 1000)
    free = (port for port in candidates if port not in avoid and not why_unusable(port))
    ports = list(islice(free, count))
    if len(ports) < count:
        raise ToolbusError(f"No port is free on {HOST}. Check that the loopback interface is up.")
    return ports


def brokers_known_to(port: int) -> int:
    """Return how many brokers one node's metadata lists, or 0 while it does not answer."""
    try:
        with (
            socket.create_connection((HOST, port), timeout=1) as link,
            link.makefile("rb") as reply,
        ):
            link.sendall(struct.pack(">i", len(_METADATA_REQUEST)) + _METADATA_REQUEST)
            return int(_METADATA_REPLY.unpack(reply.read(_METADATA_REPLY.size))[0])
    except (OSError, struct.error):
        return 0


@dataclass(frozen=True, slots=True)
class Node:
    id: int
    folder: Path
    port: int
    controller_port: int

    @property
    def log(self) -> Path:
        return self.folder / "kafka.log"

    @property
    def settings_file(self) -> Path:
        return self.folder / _SETTINGS

    @property
    def format_mark(self) -> Path:
        """The file that formatting writes last."""
        return self.folder / _DATA / "meta.properties"


def settings(node: Node, cluster: Sequence[Node], overrides: Mapping[str, str]) -> str:
    replicas = len(cluster)
    majority = replicas // 2 + 1
    voters = ",".join(f"{peer.id}@{HOST}:{peer.controller_port}" for peer in cluster)
    values = {
        "process.roles": "broker,controller",
        "node.id": node.id,
        "log.dirs": _DATA,
        "controller.quorum.voters": voters,
        "listeners": f"PLAINTEXT://{HOST}:{node.port},CONTROLLER://{HOST}:{node.controller_port}",
        "advertised.listeners": f"PLAINTEXT://{HOST}:{node.port}",
        "controller.listener.names": "CONTROLLER",
        "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT",
        "auto.create.topics.enable": "false",
        "group.initial.rebalance.delay.ms": 0,
        "group.min.session.timeout.ms": 1000,
        "default.replication.factor": replicas,
        "min.insync.replicas": majority,
        "offsets.topic.num.partitions": 4,
        "offsets.topic.replication.factor": replicas,
        "transaction.state.log.num.partitions": 4,
        "transaction.state.log.replication.factor": replicas,
        "transaction.state.log.min.isr": majority,
        # For a laptop, where more threads only hand work to each other.
        "num.network.threads": 1,
        "num.io.threads": 2,
        "log.cleaner.dedupe.buffer.size": 16 * MIB,
        # A dead broker keeps its leaderships, and cannot register again, until its session ends.
        "broker.session.timeout.ms": 3000,
        "broker.heartbeat.interval.ms": 250,
        # Nodes stop together, so each would wait to hand over to peers that are leaving too.
        "controlled.shutdown.enable": str(replicas == 1).lower(),
    }
    return "".join(f"{name}={value}\n" for name, value in {**values, **overrides}.items())


def format_command(java: str, jars: Path, cluster_id: str) -> list[str]:
    arguments = ["format", f"--cluster-id={cluster_id}", f"--config={_SETTINGS}"]
    # The formatter exits before the optimising compiler could pay off.
    return [*_jvm(java, jars), "-XX:TieredStopAtLevel=1", "kafka.tools.StorageTool", *arguments]


def serve_command(java: str, jars: Path) -> list[str]:
    return [*_jvm(java, jars), "kafka.Kafka", _SETTINGS]


def _jvm(java: str, jars: Path) -> list[str]:
    return [java, *_JVM_OPTIONS, "-cp", str(jars / "*")]
