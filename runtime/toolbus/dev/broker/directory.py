"""Locks a cluster's directory, and records which cluster it holds."""

import base64
import fcntl
import uuid
from pathlib import Path
from typing import IO

from pydantic import ValidationError

from toolbus.errors import ConfigError, ToolbusError
from toolbus.wire.base import Value, encode


def try_lock(file: IO[bytes]) -> bool:
    """Take the lock if it is free. Closing the file gives it back."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


class _Identity(Value):
    cluster_id: str
    nodes: int


def lock_directory(directory: Path) -> IO[bytes]:
    """Keep other brokers out of the directory until the returned file is closed."""
    directory.mkdir(parents=True, exist_ok=True)
    lock = (directory / "cluster.lock").open("ab")
    if not try_lock(lock):
        lock.close()
        raise ToolbusError(
            f"{directory} is in use by another broker. Stop that one, or choose another directory."
        )
    return lock


def cluster_id(directory: Path, nodes: int) -> str:
    """Return the id of the directory's cluster, which is generated on first use."""
    file = directory / "cluster.json"
    if not file.exists():
        drawn = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
        partial = file.with_suffix(".partial")
        partial.write_bytes(encode(_Identity(cluster_id=drawn, nodes=nodes)))
        partial.rename(file)
    try:
        identity = _Identity.model_validate_json(file.read_bytes())
    except ValidationError:
        raise ConfigError(
            f"{file} is damaged, or belongs to something else. Choose another directory."
        ) from None
    if identity.nodes != nodes:
        raise ConfigError(
            f"{directory} holds a {identity.nodes}-node cluster, which cannot run as a "
            f"{nodes}-node one. Ask for {identity.nodes}, or choose another directory."
        )
    return identity.cluster_id
