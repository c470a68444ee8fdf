"""Loopback ports, and what answers on them."""

import random
import socket
import struct
from collections.abc import Collection
from itertools import islice

from toolbus.errors import ToolbusError

HOST = "127.0.0.1"

# Below the ephemeral ports of Linux and macOS, so that no outgoing connection takes the port of
# a node that is down.
_QUIET_PORTS = range(10240, 32768)

# Metadata v4, correlation id 0, no client id, no topics, no auto-creation.
_METADATA_REQUEST = struct.pack(">hhihi?", 3, 4, 0, -1, 0, False)
# Size, correlation id and throttle time come before the number of brokers.
_METADATA_REPLY = struct.Struct(">12xi")


def why_unusable(port: int) -> str | None:
    with socket.socket() as probe:
        # As Kafka does: connections that linger after a stop are no obstacle.
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((HOST, port))
        except OSError as error:
            return error.strerror or str(error)
    return None


def free_ports(count: int, avoid: Collection[int] = ()) -> list[int]:
    # The shared generator may be seeded alike in processes that pick at the same time.
    candidates = random.Random().sample(_QUIET_PORTS, 1000)
    free = (port for port in candidates if port not in avoid and not why_unusable(port))
    ports = list(islice(free, count))
    if len(ports) < count:
        raise ToolbusError(f"No port is free on {HOST}. Check that the loopback interface is up.")
    return ports


def brokers_known_to(port: int) -> int:
    """How many brokers are in one node's metadata; 0 while it does not answer."""
    try:
        with (
            socket.create_connection((HOST, port), timeout=1) as link,
            link.makefile("rb") as reply,
        ):
            link.sendall(struct.pack(">i", len(_METADATA_REQUEST)) + _METADATA_REQUEST)
            return int(_METADATA_REPLY.unpack(reply.read(_METADATA_REPLY.size))[0])
    except (OSError, struct.error):
        return 0
