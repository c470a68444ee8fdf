"""Finds Java and Maven, and fetches Kafka's jars once into the user's cache."""

import os
import re
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

import platformdirs

from toolbus.dev.broker.children import Children
from toolbus.dev.broker.directory import try_lock
from toolbus.errors import ToolbusError

_OLDEST_JAVA = 17
_INSTALL_JAVA = (
    f"Install Java {_OLDEST_JAVA} or newer (`apt install default-jre-headless`, "
    "`brew install openjdk`), and put it on PATH or set JAVA_HOME."
)

KAFKA_VERSION = "4.2.1"
_FETCH_SECONDS = 600
_NEXT_STEP = "Check the network, and any proxy or mirror in Maven's settings.xml; then try again."
# Kafka brings no SLF4J binding, and without one it fails in silence.
_POM = f"""\
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>toolbus</groupId>
  <artifactId>broker</artifactId>
  <version>{KAFKA_VERSION}</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>kafka_2.13</artifactId>
      <version>{KAFKA_VERSION}</version>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId>
      <artifactId>slf4j-simple</artifactId>
      <version>1.7.36</version>
    </dependency>
  </dependencies>
</project>
"""


def find_java() -> str:
    home = os.environ.get("JAVA_HOME")
    java = (home and shutil.which(f"{home}/bin/java")) or shutil.which("java")
    if not java:
        raise ToolbusError(f"Apache Kafka needs Java, and none was found. {_INSTALL_JAVA}")
    version = _version_of(java)
    if version is None:
        raise ToolbusError(f"`{java} -version` does not report a version. {_INSTALL_JAVA}")
    if version < _OLDEST_JAVA:
        raise ToolbusError(f"{java} is Java {version}, too old for Apache Kafka. {_INSTALL_JAVA}")
    return java


def find_maven() -> str:
    if maven := shutil.which("mvn"):
        return maven
    raise ToolbusError(
        "Apache Kafka is fetched once with Maven, and `mvn` is not on PATH. "
        "Install it (`apt install maven`, `brew install maven`)."
    )


def _version_of(java: str) -> int | None:
    try:
        banner = subprocess.run([java, "-version"], capture_output=True, timeout=30).stderr
    except (OSError, subprocess.TimeoutExpired):
        return None
    # Up to 8, Java called itself 1.x.
    match = re.search(rb'version "(?:1\.)?(\d+)', banner)
    return int(match[1]) if match else None


def cached_jars() -> Path:
    """Return the folder for the jars, which exists only once the download is complete."""
    return platformdirs.user_cache_path("toolbus") / f"kafka-{KAFKA_VERSION}" / "jars"


def ensure_jars(children: Children, report: Callable[[str], None]) -> Path:
    jars = cached_jars()
    if jars.is_dir():
        return jars
    maven = find_maven()
    jars.parent.mkdir(parents=True, exist_ok=True)
    report(f"Fetching Apache Kafka {KAFKA_VERSION} with Maven, once, into {jars}")
    with (jars.parent / "fetch.lock").open("ab") as lock:
        if not children.wait_until(lambda: try_lock(lock), _FETCH_SECONDS):
            raise ToolbusError(
                f"Another process has been fetching Apache Kafka for {_FETCH_SECONDS} s, and "
                f"still holds {lock.name}. Stop it, and try again."
            )
        if not jars.is_dir():
            _fetch(maven, jars, children)
    return jars


def _fetch(maven: str, jars: Path, children: Children) -> None:
    partial = jars.with_name("partial")
    shutil.rmtree(partial, ignore_errors=True)
    jars.with_name("pom.xml").write_text(_POM)
    command = [
        maven,
        "--batch-mode",
        "--update-snapshots",  # Or Maven remembers a failed download for a day.
        "dependency:copy-dependencies",
        "-DincludeScope=runtime",
        f"-DoutputDirectory={partial.name}",
    ]
    fetch = children.spawn(command, jars.with_name("fetch.log"))
    if not children.wait_until(lambda: not fetch.running, _FETCH_SECONDS):
        raise ToolbusError(
            f"Maven did not fetch Apache Kafka in {_FETCH_SECONDS} s. "
            f"Its log is {fetch.log}. {_NEXT_STEP}"
        )
    if fetch.status != 0:
        raise ToolbusError(f"Maven could not fetch Apache Kafka: {fetch.failure()} {_NEXT_STEP}")
    partial.rename(jars)
