from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from toolbus.dev.broker.children import Children
from toolbus.dev.broker.jars import cached_jars, ensure_jars
from toolbus.errors import ToolbusError

DOWNLOAD = "mkdir -p partial; touch partial/kafka.jar"


@contextmanager
def owner():
    children = Children()
    try:
        yield children
    finally:
        children.close(grace=0)


def fetch(report=lambda line: None):
    with owner() as children:
        return sorted(jar.name for jar in ensure_jars(children, report).iterdir())


def test_missing_maven_says_what_to_install(install):
    with pytest.raises(ToolbusError, match="apt install maven"):
        fetch()


def test_cached_jars_need_no_maven(install):
    cached_jars().mkdir(parents=True)
    (cached_jars() / "kafka.jar").touch()

    assert fetch() == ["kafka.jar"]


def test_two_at_once_fetch_once(install, tmp_path):
    gate = tmp_path / "both-are-fetching"
    install("mvn", f"echo run; until [ -e '{gate}' ]; do sleep 0.01; done; {DOWNLOAD}")
    reports = []

    def report(line):
        reports.append(line)
        if len(reports) == 2:
            gate.touch()

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(fetch, [report, report])) == [["kafka.jar"], ["kafka.jar"]]

    assert cached_jars().with_name("fetch.log").read_text() == "run\n"
    assert reports[0].startswith("Fetching Apache Kafka")


def test_failed_fetch_gives_the_cause_and_leaves_nothing_to_trip_over(install):
    install("mvn", "mkdir partial; touch partial/half.jar; echo '[ERROR] no route'; exit 1")
    with pytest.raises(ToolbusError, match=r"no route.*fetch\.log.*Check the network"):
        fetch()

    install("mvn", DOWNLOAD)
    assert fetch() == ["kafka.jar"]
