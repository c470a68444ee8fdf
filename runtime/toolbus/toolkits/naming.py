"""The names of tools that come from outside."""

import re


def prefixed(kit: str, name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.:/-]", "_", f"{kit}_{name}")
