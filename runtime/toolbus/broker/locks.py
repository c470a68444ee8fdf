"""Locks between processes, which the system frees when their holder dies."""

import fcntl
from typing import IO


def try_lock(file: IO[bytes]) -> bool:
    """Take the lock if it is free. Closing the file gives it back."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
