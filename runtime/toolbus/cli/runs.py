"""The commands that look at runs and conversations, and act on them."""

import sys
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from toolbus.cli import options
from toolbus.cli.options import DEFAULT_KAFKA, DEFAULT_NAMESPACE
from toolbus.cli.output import print_rows
from toolbus.errors import ConfigError

if TYPE_CHECKING:
    from toolbus.index import RunFilter

runs = typer.Typer(help="Look at runs, retry one or cancel one.", no_args_is_help=True)
conversations = typer.Typer(help="Erase a conversation.", no_args_is_help=True)

Status = StrEnum("Status", "running awaiting_approval completed stopped failed cancelled")

RunId = Annotated[str, typer.Argument(metavar="RUN", help="The run's id.")]
OfAgent = Annotated[str | None, typer.Option(help="Only this agent's runs.", metavar="NAME")]
OfStatus = Annotated[Status | None, typer.Option(help="Only such runs.", case_sensitive=False)]
OfConversation = Annotated[str | None, typer.Option(help="Only its runs.", metavar="NAME")]
Since = Annotated[
    str | None, typer.Option(help="Only runs of the last 30m, 6h or 2d, say.", metavar="AGE")
]


def _filter(
    agent: str | None, status: Status | None, conversation: str | None, since: str | None
) -> "RunFilter":
    from toolbus.cli.trajectories import time_ago
    from toolbus.index import RunFilter
    from toolbus.wire.text import encodable

    return RunFilter(
        agent=agent and encodable(agent),
        status=status,
        conversation=conversation and encodable(conversation),
        since=time_ago(since) if since else 0,
    )


@runs.command("list")
def list_runs(
    agent: OfAgent = None,
    status: OfStatus = None,
    conversation: OfConversation = None,
    since: Since = None,
    limit: Annotated[int, typer.Option(help="How many of the latest.", min=1, max=100_000)] = 50,
    bus: options.Bus = DEFAULT_KAFKA,
    namespace: options.Namespace = DEFAULT_NAMESPACE,
    json: options.Json = False,
) -> None:
    """Show the latest runs."""
    from toolbus.cli import trajectories
    from toolbus.cli.process import run_async

    wanted = _filter(agent, status, conversation, since)
    run_async(trajectories.print_runs(bus, namespace, wanted, limit, as_json=json))


@runs.command()
def show(
    run: RunId,
    bus: options.Bus = DEFAULT_KAFKA,
    namespace: options.Namespace = DEFAULT_NAMESPACE,
    json: options.Json = False,
) -> None:
    """Show a run's calls, and how it ended or what it is waiting on."""
    from toolbus.cli import trajectories
    from toolbus.cli.process import run_async

    run_async(trajectories.print_run(bus, namespace, run, as_json=json))


@runs.command()
def export(
    ids: Annotated[
        list[str] | None, typer.Argument(metavar="[RUN]...", help="All that match, if none.")
    ] = None,
    agent: OfAgent = None,
    status: OfStatus = None,
    conversation: OfConversation = None,
    since: Since = None,
    bus: options.Bus = DEFAULT_KAFKA,
    namespace: options.Namespace = DEFAULT_NAMESPACE,
) -> None:
    """Print one line of JSON for each call, the oldest run first."""
    from toolbus.cli import trajectories
    from toolbus.cli.process import run_async

    if ids and (agent or status or conversation or since):
        raise ConfigError("Give either runs' ids or filters, not both.")
    run_async(
        trajectories.export(bus, namespace, ids or _filter(agent, status, conversation, since))
    )


@runs.command()
def stats(
    agent: OfAgent = None,
    since: Since = None,
    bus: options.Bus = DEFAULT_KAFKA,
    namespace: options.Namespace = DEFAULT_NAMESPACE,
    json: options.Json = False,
) -> None:
    """Show each tool's errors, invalid arguments, repeats, retries, latency and result size."""
    from toolbus.cli import trajectories
    from toolbus.cli.process import run_async

    wanted = _filter(agent, None, None, since)
    run_async(trajectories.print_stats(bus, namespace, wanted, as_json=json))


@runs.command()
def retry(
    run: RunId,
    app: Annotated[
        str | None,
        typer.Option("--app", help="Run every role of APP here, as SQLite needs.", metavar="APP"),
    ] = None,
    mcp: options.Mcp = None,
    blobs: options.Blobs = None,
    bus: options.Bus = DEFAULT_KAFKA,
    namespace: options.Namespace = DEFAULT_NAMESPACE,
    json: options.Json = False,
) -> None:
    """Take a failed run up from its last turn, and wait for it. No finished call runs again."""
    from contextlib import redirect_stdout

    from toolbus.bus import is_embedded
    from toolbus.cli import watching
    from toolbus.cli.loading import load
    from toolbus.cli.process import run_async

    if app is None and is_embedded(bus):
        raise ConfigError(f"No other process can serve {bus}. Add --app APP.")
    with redirect_stdout(sys.stderr):
        result = run_async(
            watching.run_here(load(app, mcp), bus, namespace, blobs, lambda c: c.retry(run))
            if app
            else watching.run_there(bus, namespace, lambda client: client.retry(run))
        )
    watching.conclude(result, as_json=json)


@runs.command()
def cancel(
    run: RunId,
    bus: options.Bus = DEFAULT_KAFKA,
    namespace: options.Namespace = DEFAULT_NAMESPACE,
    json: options.Json = False,
) -> None:
    """Stop a run's model call and tools. Its conversation can go on."""
    from toolbus.cli.process import existing_client, run_async

    async def ask() -> str:
        async with existing_client(bus, namespace) as client:
            status = (await client.get(run)).status
            if status not in ("running", "awaiting_approval"):
                return f"already {status}"
            await client.cancel(run)
            return "cancelling"

    print_rows([{"run": run, "outcome": run_async(ask())}], ["run", "outcome"], as_json=json)


@conversations.command()
def delete(
    name: Annotated[str, typer.Argument(metavar="NAME", help="As `runs show` gives it.")],
    blobs: options.Blobs = None,
    bus: options.Bus = DEFAULT_KAFKA,
    namespace: options.Namespace = DEFAULT_NAMESPACE,
    json: options.Json = False,
) -> None:
    """Cancel a conversation's runs, and erase its history and its blobs.

    Its records stay in the bus's topics until their retention ends. --blobs is needed only on a
    SQLite file; on Kafka the aggregator has it.
    """
    from toolbus.cli import erasing
    from toolbus.cli.process import run_async

    outcome = run_async(erasing.erase(bus, namespace, name, blobs))
    columns = ["conversation", "outcome"]
    print_rows([{"conversation": name, "outcome": outcome}], columns, as_json=json)
