"""The commands about agents and tools."""

from typing import Annotated

import typer

from toolbus.cli import options
from toolbus.cli.options import DEFAULT_KAFKA, DEFAULT_NAMESPACE
from toolbus.cli.output import EXIT_INCOMPLETE, print_rows
from toolbus.errors import ConfigError

agents = typer.Typer(help="Publish and list agents.", no_args_is_help=True)
tools = typer.Typer(help="List, check and remove tools.", no_args_is_help=True)


@agents.command()
def apply(
    app: Annotated[
        str, typer.Argument(metavar="APP", help="A Python file or module, or a YAML or JSON file.")
    ],
    bus: options.Kafka = DEFAULT_KAFKA,
    namespace: options.Namespace = DEFAULT_NAMESPACE,
    partitions: options.Partitions = None,
    create_topics: options.CreateTopics = True,
    json: options.Json = False,
) -> None:
    """Publish APP's agents. Runs that are under way keep the version they began with."""
    from toolbus.agent import spec_of
    from toolbus.app import load_app
    from toolbus.cli import listings
    from toolbus.cli.process import require_kafka, run_async

    require_kafka(bus)
    specs = [spec_of(agent) for agent in load_app(app).agents]
    if not specs:
        raise ConfigError(f"{app} defines no agents. Assign an Agent(...) to a top-level name.")
    rows = run_async(listings.apply_agents(bus, namespace, partitions, create_topics, specs))
    print_rows(rows, ["agent", "outcome"], as_json=json)


@agents.command("list")
def list_agents(
    bus: options.Bus = DEFAULT_KAFKA,
    namespace: options.Namespace = DEFAULT_NAMESPACE,
    json: options.Json = False,
) -> None:
    """Show the published agents."""
    from toolbus.cli import listings
    from toolbus.cli.process import run_async

    rows = run_async(listings.agent_rows(bus, namespace))
    if_none = "No agents yet. Publish some with `toolbus agents apply APP`."
    print_rows(rows, ["name", "model", "tools"], as_json=json, if_none=if_none)


@tools.command("list")
def list_tools(
    bus: options.Bus = DEFAULT_KAFKA,
    namespace: options.Namespace = DEFAULT_NAMESPACE,
    json: options.Json = False,
) -> None:
    """Show each tool, its service, and how many calls wait for it."""
    from toolbus.cli import listings
    from toolbus.cli.process import run_async

    rows = run_async(listings.tool_rows(bus, namespace))
    columns = ["name", "service", "effect", "replicas", "queued", "summary"]
    if_none = "No tools yet. Serve some with `toolbus executor APP`."
    print_rows(rows, columns, as_json=json, if_none=if_none)


@tools.command()
def lint(
    app: Annotated[
        str | None, typer.Argument(metavar="[APP]", help="Without it or --mcp, the catalog.")
    ] = None,
    mcp: options.Mcp = None,
    ignore: Annotated[
        list[str] | None, typer.Option(help="A rule to leave out. Repeatable.", metavar="RULE")
    ] = None,
    bus: options.Bus = DEFAULT_KAFKA,
    namespace: options.Namespace = DEFAULT_NAMESPACE,
    json: options.Json = False,
) -> None:
    """Find what makes tools hard for a model to use, and say how to fix it."""
    from toolbus.cli import linting
    from toolbus.cli.loading import load
    from toolbus.cli.process import run_async
    from toolbus.toolkits.lint import RULES

    ignored = {rule.lower() for rule in ignore or ()}
    if unknown := ignored.difference(RULES):
        raise ConfigError(f"There is no rule {min(unknown)!r}. Choose from: {', '.join(RULES)}.")
    found = linting.lint_app(load(app, mcp)) if app or mcp else linting.lint_catalog(bus, namespace)
    findings = [each for each in run_async(found) if each.rule not in ignored]
    linting.print_findings(findings, as_json=json)
    if findings:
        raise typer.Exit(EXIT_INCOMPLETE)


@tools.command()
def remove(
    names: Annotated[list[str], typer.Argument(metavar="NAME...", help="As `list` shows them.")],
    bus: options.Bus = DEFAULT_KAFKA,
    namespace: options.Namespace = DEFAULT_NAMESPACE,
    json: options.Json = False,
) -> None:
    """Take tools out of the catalog, which frees their names.

    Stop their executors first: one that starts announces them again. Their topics stay.
    """
    from toolbus.cli import listings
    from toolbus.cli.process import run_async

    rows = run_async(listings.remove_tools(bus, namespace, names))
    print_rows(rows, ["tool", "outcome"], as_json=json)
