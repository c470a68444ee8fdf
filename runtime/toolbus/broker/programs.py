"""Finding Java and Maven."""

import os
import re
import shutil
import subprocess

from toolbus.errors import ToolbusError

_OLDEST_JAVA = 17
_INSTALL_JAVA = (
    f"Install Java {_OLDEST_JAVA} or newer (`apt install default-jre-headless`, "
    "`brew install openjdk`), and put it on PATH or set JAVA_HOME."
)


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
