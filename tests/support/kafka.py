"""Fixtures that run Apache Kafka."""
