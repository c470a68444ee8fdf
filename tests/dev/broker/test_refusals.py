"""Starts that go wrong. Shell scripts stand in for Java, so no JVM is needed."""

import os
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.kafka import require_kafka
from toolbus.dev.broker import LocalKafka
from toolbus.dev.broker.jars import cached_jars
from toolbus.errors import ConfigError, ToolbusError


@pytest.fixture
def java(install):
    cached_jars().mkdir(parents=True)

    def java(*, version="17.0.2", format="true", serve="true"):
        install(
            "java",
            f"""case "$*" in
                -version) echo 'openjdk version "{version}"' >&2;;
                *StorageTool*) {format};;
                *) {serve};;
            esac""",
        )

    return java


@pytest.mark.parametrize("options", [{"nodes": 2}, {"port": 0}, {"port": 65534, "nodes": 3}])
def test_impossible_layout(tmp_path, options):
    with pytest.raises(ConfigError, match="Choose"):
        LocalKafka(tmp_path, **options)


def test_nodes_listen_on_neighbouring_ports(tmp_path):
    url = LocalKafka(tmp_path, port=9092, nodes=3).url

    assert url == "kafka://127.0.0.1:9092,127.0.0.1:9093,127.0.0.1:9094"


def test_killing_a_node_that_does_not_exist(tmp_path):
    with pytest.raises(ConfigError, match="no node 1"):
        LocalKafka(tmp_path).kill(1)


def test_no_java(install, tmp_path):
    with pytest.raises(ToolbusError, match=r"none was found\. Install Java 17"):
        LocalKafka(tmp_path).start()


@pytest.mark.parametrize(
    ("version", "message"),
    [("1.8.0_392", "Java 8, too old"), ("11.0.2", "Java 11, too old"), ("", "not report")],
)
def test_unfit_java(java, tmp_path, version, message):
    java(version=version)
    with pytest.raises(ToolbusError, match=message):
        LocalKafka(tmp_path).start()


def test_port_in_use(java, tmp_path):
    java()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(ToolbusError, match=f"{port}: Address already in use"):
            LocalKafka(tmp_path, port=port).start()


def test_directory_is_a_file(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ToolbusError, match="writable directory"):
        LocalKafka(tmp_path / "file").start()


def test_failed_format(java, tmp_path):
    java(format="echo disk full; exit 1")
    with pytest.raises(ToolbusError, match=r"formatted.*disk full"):
        LocalKafka(tmp_path).start()


def test_node_that_dies_at_start_takes_the_others_down(java, tmp_path):
    java(serve="grep -q node.id=1 server.properties || exec sleep 300; echo no heap; exit 3")
    cluster = LocalKafka(tmp_path, nodes=3)

    with pytest.raises(ToolbusError, match=r"node 1 .*status 3 \(no heap\).*node-1/kafka\.log"):
        cluster.start()

    assert cluster.pids == []
    with pytest.raises(ConfigError, match="holds a 3-node cluster"):
        LocalKafka(tmp_path).start()


def test_stop_ends_a_start_in_another_thread(java, tmp_path):
    fifo = tmp_path / "fifo"
    os.mkfifo(fifo)
    java(serve=f"exec sleep 300 > '{fifo}'")
    cluster = LocalKafka(tmp_path)

    with ThreadPoolExecutor() as pool:
        starting = pool.submit(cluster.start)
        with fifo.open("rb") as held_by_node:
            with pytest.raises(ToolbusError, match="in use by another broker"):
                LocalKafka(tmp_path).start()
            cluster.stop()
            assert held_by_node.read() == b""
        with pytest.raises(ToolbusError, match="stopped while it was starting"):
            starting.result()


def test_ctrl_c_during_start_leaves_nothing_running(java, tmp_path, monkeypatch):
    cluster = LocalKafka(tmp_path)
    pids = []

    def interrupt(port):
        pids.extend(cluster.pids)
        raise KeyboardInterrupt

    java(serve="exec sleep 300")
    monkeypatch.setattr("toolbus.dev.broker.cluster.brokers_known_to", interrupt)

    with pytest.raises(KeyboardInterrupt):
        cluster.start()

    with pytest.raises(ProcessLookupError):
        os.kill(pids[0], 0)


@pytest.mark.parametrize(
    ("ci", "outcome"), [("", pytest.skip.Exception), ("true", pytest.fail.Exception)]
)
def test_missing_java_skips_tests_except_in_ci(install, monkeypatch, ci, outcome):
    monkeypatch.setenv("CI", ci)
    with pytest.raises((pytest.skip.Exception, pytest.fail.Exception), match="Java") as raised:
        require_kafka()

    assert raised.type is outcome
