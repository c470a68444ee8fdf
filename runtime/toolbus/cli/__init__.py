"""The `toolbus` command.

Commands import what they need when they run, which keeps `--help` quick.
"""

import io
import sys

import typer

from toolbus.cli import (
    approvals,
    broker,
    catalog,
    dead_letters,
    evaluating,
    gateway,
    roles,
    runs,
    starting,
    topics,
)
from toolbus.cli.output import EXIT_BAD_INPUT, EXIT_UNAVAILABLE, say
from toolbus.errors import BusUnavailable, ToolbusError

app = typer.Typer(
    name="toolbus",
    help="A runtime for LLM agents on Kafka. Try `toolbus demo`.",
    epilog=(
        "Exit codes: 0 done; 1 the run did not complete, or a check found faults; 2 bad input; "
        "3 the bus is unavailable; 130 interrupted."
    ),
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)

for command in (starting.demo, starting.run, gateway.dev, starting.submit):
    app.command()(command)
app.command("eval")(evaluating.evaluate)
app.command()(roles.executor)
app.command()(roles.model_worker)
app.command()(roles.aggregator)
app.command()(gateway.gateway)
app.command()(topics.doctor)
app.command()(topics.declare_loss)
app.command()(broker.broker)
app.add_typer(topics.topics, name="topics")
app.add_typer(catalog.agents, name="agents")
app.add_typer(catalog.tools, name="tools")
app.add_typer(runs.runs, name="runs")
app.add_typer(approvals.approvals, name="approvals")
app.add_typer(runs.conversations, name="conversations")
app.add_typer(dead_letters.dead_letters, name="dead-letters")


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"toolbus {version('toolbus')}")
        raise typer.Exit


@app.callback()
def _options(
    version: bool = typer.Option(
        False, "--version", callback=_show_version, is_eager=True, help="Print the version."
    ),
) -> None:
    return


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # As for standard error: a narrow locale must not lose a result.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="toolbus")
    except ToolbusError as error:
        say(f"Error: {error}")
        sys.exit(EXIT_UNAVAILABLE if isinstance(error, BusUnavailable) else EXIT_BAD_INPUT)
