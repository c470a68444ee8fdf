"""Apache Kafka on loopback, for development and tests."""

from toolbus.broker.cluster import LocalKafka

__all__ = ["LocalKafka"]
