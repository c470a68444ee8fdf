"""How long to wait before trying again."""

import zlib

from toolbus.core.state import Work

FIRST_DELAY = 0.5
LONGEST_DELAY = 30.0

# Work that outlives this many workers is probably what kills them.
MAX_LAPSES = 5
# Work that shared a dying worker is sent again together, and would be given up together. So after
# this many lost workers it is a suspect, and a worker runs only one suspect at a time.
SUSPECT_AFTER = 3


def jitter(work: Work) -> float:
    """From 0 to 1, different for each work and attempt, and the same on every replay."""
    return zlib.crc32(f"{work.attempt}/{work.id}".encode()) / 0xFFFFFFFF


def retry_delay(work: Work, failures: int) -> float:
    doubled = FIRST_DELAY * 2.0 ** min(failures - 1, 16)
    return min(doubled, LONGEST_DELAY) * (0.75 + jitter(work) / 2)
