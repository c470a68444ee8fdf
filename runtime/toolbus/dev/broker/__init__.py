"""Apache Kafka on loopback, for development and tests."""

from toolbus.dev.broker.cluster import LocalKafka
