"""`toolbus broker`."""

import signal
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from toolbus.cli.options import setting
from toolbus.cli.output import say
from toolbus.dev.broker import LocalKafka


def broker(
    port: Annotated[
        int,
        typer.Option(
            envvar="TOOLBUS_BROKER_PORT", help="The first node's; others follow.", min=1, max=65533
        ),
    ] = 9092,
    nodes: Annotated[int, setting("nodes", "1 or 3.")] = 1,
    dir: Annotated[
        Path | None, setting("dir", "Keep the data here; if not given, it goes at the end.")
    ] = None,
) -> None:
    """Run Apache Kafka on loopback, for development and tests.

    Needs Java 17, and Maven the first time, to fetch Kafka into your cache folder.
    Prints the bus's URL when it is ready.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        suppress(KeyboardInterrupt),
        TemporaryDirectory(prefix="toolbus-kafka-") as scratch,
        LocalKafka(dir or Path(scratch), port=port, nodes=nodes, report=say) as kafka,
    ):
        print(kafka.url, flush=True)
        say("Kafka is ready. Ctrl-C stops it.")
        kafka.wait()
