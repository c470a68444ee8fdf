"""The commands about topics, and `doctor`."""

from enum import StrEnum
from typing import Annotated

import typer

from toolbus.cli import options
from toolbus.cli.options import DEFAULT_KAFKA, DEFAULT_NAMESPACE, setting
from toolbus.cli.output import EXIT_INCOMPLETE, print_rows

topics = typer.Typer()

Style = StrEnum("Style", "plain strimzi")


@topics.callback(invoke_without_command=True)
def show(
    context: typer.Context,
    bus: options.Bus = DEFAULT_KAFKA,
    namespace: options.Namespace = DEFAULT_NAMESPACE,
    json: options.Json = False,
) -> None:
    """Show the namespace's topics and the lag of their groups, or plan them."""
    if context.invoked_subcommand:
        return
    from toolbus.cli import listings
    from toolbus.cli.process import run_async

    rows = run_async(listings.topic_rows(bus, namespace))
    print_rows(rows, ["name", "partitions", "records", "group", "lag"], as_json=json)


@topics.command()
def plan(
    apps: Annotated[
        list[str] | None,
        typer.Argument(metavar="[APP]...", help="One for each executor; or SERVICE=APP."),
    ] = None,
    mcp: Annotated[
        list[str] | None,
        typer.Option(help="An executor's file, or SERVICE=FILE. Repeatable.", metavar="FILE"),
    ] = None,
    sidecar: Annotated[
        list[str] | None, typer.Option(help="A sidecar's service. Repeatable.", metavar="SERVICE")
    ] = None,
    format: Annotated[
        Style, typer.Option(help="Commands or manifests.", case_sensitive=False)
    ] = Style.plain,
    replicas: Annotated[int, typer.Option(help="Of each partition.", min=1, max=9)] = 3,
    cluster: Annotated[str, setting("cluster", "Strimzi's name for it.", metavar="NAME")] = "kafka",
    partitions: options.Partitions = None,
    namespace: options.Namespace = DEFAULT_NAMESPACE,
    json: options.Json = False,
) -> None:
    """Print the topics, groups and least-privilege ACLs of each role. Needs no cluster."""
    from toolbus.bus import check_name
    from toolbus.catalog.plan import plan_principals, plan_topics
    from toolbus.cli import planning
    from toolbus.wire.topics import DEFAULT_PARTITIONS

    check_name("namespace", namespace)
    services = planning.services_of(apps or [], mcp or [], sidecar or [])
    tools = [topic for own in services.values() for topic in own]
    planned = plan_topics(namespace, tools, partitions or DEFAULT_PARTITIONS, replicas)
    style = "json" if json else format
    planning.print_plan(planned, plan_principals(namespace, services), style, cluster)


def doctor(
    bus: options.Bus = DEFAULT_KAFKA,
    namespace: options.Namespace = DEFAULT_NAMESPACE,
    json: options.Json = False,
) -> None:
    """Check the connection, topics, replication, keys and replicas, and say how to fix each."""
    from toolbus.cli import examining
    from toolbus.cli.process import run_async

    checks = run_async(examining.examine(bus, namespace))
    examining.print_checks(checks, as_json=json)
    if any(check.status == "fail" for check in checks):
        raise typer.Exit(EXIT_INCOMPLETE)


def declare_loss(
    bus: options.Bus = DEFAULT_KAFKA, namespace: options.Namespace = DEFAULT_NAMESPACE
) -> None:
    """Say that the topics were restored from a backup or copied, before any role starts on them.

    Nothing runs until an aggregator is started with --accept-loss.
    """
    from toolbus.catalog.losses import Losses
    from toolbus.cli.process import existing_deployment, require_kafka, run_async

    async def declare() -> None:
        async with existing_deployment(bus, namespace) as found, Losses(found.bus) as losses:
            await losses.declare("an operator has declared a loss of data")

    require_kafka(bus)
    run_async(declare())
    print("Declared. Start the aggregators once with --accept-loss, and then the other roles.")
