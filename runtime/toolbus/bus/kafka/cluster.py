"""One namespace of one cluster: how to connect, and what things are called there."""

from dataclasses import dataclass, field
from typing import Any

from aiokafka import TopicPartition
from aiokafka.client import AIOKafkaClient

from toolbus.bus.base import Partition
from toolbus.errors import ConfigError

# One lock guards all of a client's connection attempts, so a frozen broker holds the others up
# for this long. It must stay above the time that a rebalance may take.
REQUEST_TIMEOUT_MS = 12_000
# Where a commit holds records back, its metadata has this and then the true offset.
HANDLED = "toolbus-handled:"


@dataclass(frozen=True, slots=True)
class Cluster:
    servers: str
    namespace: str
    security: dict[str, Any] = field(default_factory=dict, repr=False)
    config_changes: dict[str, str] = field(default_factory=dict)
    """How the settings of new topics differ from the usual ones."""

    @property
    def options(self) -> dict[str, Any]:
        return {
            "bootstrap_servers": self.servers,
            "client_id": self.client_id(),
            "request_timeout_ms": REQUEST_TIMEOUT_MS,
            "metadata_max_age_ms": 15_000,
            **self.security,
        }

    def client_id(self, label: str | None = None) -> str:
        """A group's description shows each member's client id, so that carries its label."""
        return f"toolbus-{self.namespace}" + ("" if label is None else f".{label}")

    def label_of(self, client_id: str) -> str | None:
        start = self.client_id("")
        return client_id.removeprefix(start) if client_id.startswith(start) else None

    def forbidden(self, error: Exception) -> ConfigError:
        return ConfigError(
            f"Kafka denies these credentials access ({error}). Grant them the ACLs that "
            "`toolbus topics plan APP` prints for this role."
        )

    def qualify(self, name: str) -> str:
        return f"{self.namespace}.{name}"

    def holds(self, qualified: str) -> bool:
        return qualified.startswith(f"{self.namespace}.")

    def shorten(self, qualified: str) -> str:
        return qualified[len(self.namespace) + 1 :]

    def to_kafka(self, partition: Partition) -> TopicPartition:
        return TopicPartition(self.qualify(partition.topic), partition.number)

    def from_kafka(self, partition: TopicPartition) -> Partition:
        return Partition(self.shorten(partition.topic), partition.partition)

    def leader_of(self, partition: Partition, client: AIOKafkaClient) -> int | None:
        """Return the broker that leads the partition, as far as the client knows."""
        leader: int | None = client.cluster.leader_for_partition(self.to_kafka(partition))
        return None if leader == -1 else leader


def handled_offset(committed: int, metadata: str | None) -> int:
    digits = (metadata or "").removeprefix(HANDLED)
    return int(digits) if digits != metadata and digits.isdecimal() else committed
