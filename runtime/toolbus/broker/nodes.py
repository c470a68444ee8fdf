"""A node's ports, settings and command lines."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from toolbus.broker.network import HOST
from toolbus.wire.base import MIB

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
    # It exits before the optimising compiler could pay off.
    return [*_jvm(java, jars), "-XX:TieredStopAtLevel=1", "kafka.tools.StorageTool", *arguments]


def serve_command(java: str, jars: Path) -> list[str]:
    return [*_jvm(java, jars), "kafka.Kafka", _SETTINGS]


def _jvm(java: str, jars: Path) -> list[str]:
    return [java, *_JVM_OPTIONS, "-cp", str(jars / "*")]
