"""Fixtures that run Apache Kafka."""

import os
from collections.abc import Iterator
from types import SimpleNamespace

import pytest

from tests.support.programs import missing
from toolbus.dev.broker import LocalKafka
from toolbus.dev.broker.jars import cached_jars, find_java, find_maven
from toolbus.errors import ToolbusError


def require_kafka() -> None:
    try:
        find_java()
        if not cached_jars().is_dir():
            find_maven()
    except ToolbusError as error:
        missing(str(error))


@pytest.fixture(scope="session")
def kafka(tmp_path_factory: pytest.TempPathFactory) -> Iterator[LocalKafka]:
    """One running node that all tests share, so each should use a namespace of its own.

    TEST_KAFKA names a broker that is already running, which saves starting one.
    """
    if url := os.environ.get("TEST_KAFKA"):
        yield SimpleNamespace(url=url)
        return
    require_kafka()
    with LocalKafka(tmp_path_factory.mktemp("kafka")) as cluster:
        yield cluster
