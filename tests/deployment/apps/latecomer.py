import os

from toolbus import tool


@tool(effect="read", partitions=4)
async def whoami() -> int:
    return os.getpid()
