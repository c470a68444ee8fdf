import shutil
import subprocess

import pytest

from tests.cli.checks import assert_refused
from tests.support.kafka import require_kafka
from tests.support.processes import TOOLBUS, toolbus
from toolbus.dev.broker.jars import find_java
from toolbus.dev.broker.nodes import free_ports

pytestmark = pytest.mark.slow


def test_without_java_it_says_what_to_install(tmp_path):
    done = toolbus("broker", env={"PATH": str(tmp_path), "JAVA_HOME": ""})

    assert_refused(done, 2, "needs Java", "apt install")


@pytest.mark.kafka
def test_without_maven_it_says_what_to_install(tmp_path):
    require_kafka()
    (tmp_path / "java").symlink_to(shutil.which(find_java()))
    empty = dict.fromkeys(["PATH", "HOME", "XDG_CACHE_HOME"], str(tmp_path))

    done = toolbus("broker", "--port", *free_ports(1), env=empty)

    assert_refused(done, 2, "`mvn` is not on PATH", "apt install maven")


@pytest.mark.kafka
def test_it_prints_its_url_and_cleans_up_after_sigterm(tmp_path, monkeypatch):
    require_kafka()
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    [port] = free_ports(1)
    command = [*TOOLBUS, "broker", "--port", str(port)]

    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as broker:
        try:
            url = broker.stdout.readline().strip()
            assert url == f"kafka://127.0.0.1:{port}"
            assert_refused(toolbus("topics", "--bus", url), 2, "Namespace 'toolbus' does not exist")
        finally:
            broker.terminate()

    assert broker.returncode == 0
    assert not list(tmp_path.iterdir())
