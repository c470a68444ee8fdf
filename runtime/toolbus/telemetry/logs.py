"""Log lines on standard error, in which no outside text can pass for a line of its own."""

import logging
import sys

from toolbus.wire.text import printable


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        try:
            line = printable(self.format(record)).replace("\n", "\n    ")
            # Looked up each time, because a live view puts its own stream in its place.
            print(line, file=sys.stderr, flush=True)
        except Exception:
            self.handleError(record)


def configure_logging(level: str) -> None:
    handler = _Handler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    logging.basicConfig(level=level.upper(), handlers=[handler], force=True)
    if level != "debug":
        # They report every retry and request; toolbus reports the ones that matter.
        logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
        for name in ("httpx", "httpx2"):
            logging.getLogger(name).setLevel(logging.WARNING)
