"""The commands about records that nobody could read."""

from typing import Annotated

import typer

from toolbus.cli import options
from toolbus.cli.options import DEFAULT_KAFKA, DEFAULT_NAMESPACE
from toolbus.cli.output import EXIT_INCOMPLETE, print_rows
from toolbus.errors import ConfigError

dead_letters = typer.Typer(help="List and replay unreadable records.", no_args_is_help=True)


@dead_letters.command("list")
def list_letters(
    limit: Annotated[int, typer.Option(help="How many of the latest.", min=1, max=10_000)] = 100,
    bus: options.Bus = DEFAULT_KAFKA,
    namespace: options.Namespace = DEFAULT_NAMESPACE,
    json: options.Json = False,
) -> None:
    """Show where each record came from, and why it was set aside."""
    from toolbus.cli import letter_box
    from toolbus.cli.process import run_async

    rows = run_async(letter_box.letter_rows(bus, namespace, limit))
    columns = ["id", "time", "replayed", "cause", "preview"]
    print_rows(rows, columns, as_json=json, if_none="No dead letters.")


@dead_letters.command()
def replay(
    ids: Annotated[
        list[str] | None, typer.Argument(metavar="[ID]...", help="As `list` shows them.")
    ] = None,
    all: Annotated[bool, typer.Option("--all", help="Every one not yet replayed.")] = False,
    bus: options.Bus = DEFAULT_KAFKA,
    namespace: options.Namespace = DEFAULT_NAMESPACE,
    json: options.Json = False,
) -> None:
    """Send records to their topics again, once the cause is fixed.

    Replaying is safe: work that has been answered in the meantime is not done again, except
    that a read may run. A record that still cannot be read comes back under a new id.
    """
    from toolbus.cli import letter_box
    from toolbus.cli.process import run_async

    if bool(ids) == all:
        raise ConfigError("Give either ids from `toolbus dead-letters list`, or --all.")
    rows = run_async(letter_box.replay(bus, namespace, ids))
    print_rows(rows, ["id", "outcome"], as_json=json, if_none="Nothing to replay.")
    if any(row["outcome"] != "replayed" for row in rows):
        raise typer.Exit(EXIT_INCOMPLETE)
