"""`toolbus topics plan`."""

import sys
from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from toolbus.app import App
from toolbus.bus import check_name
from toolbus.cli import options
from toolbus.cli.options import DEFAULT_KAFKA, DEFAULT_NAMESPACE, setting
from toolbus.cli.output import print_json, print_rows
from toolbus.cli.process import existing_namespace, load, run_async
from toolbus.errors import ConfigError
from toolbus.namespace import ToolCatalog
from toolbus.namespace.health import ROLE_QUEUES, health_of, queue_of
from toolbus.ops.plan import as_script, as_strimzi, plan_principals, plan_topics
from toolbus.tools.base import topic_of
from toolbus.wire.topics import DEFAULT_PARTITIONS, Topic, toolkit_topic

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
    # This also runs before `plan`, which needs no bus, so it is not an `async_command`.
    if context.invoked_subcommand:
        return
    rows = run_async(topic_rows(bus, namespace))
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
    check_name("namespace", namespace)
    services = services_of(apps or [], mcp or [], sidecar or [])
    tools = [topic for own in services.values() for topic in own]
    planned = plan_topics(namespace, tools, partitions or DEFAULT_PARTITIONS, replicas)
    principals = plan_principals(namespace, services)
    if json:
        listed = [p._asdict() | {"acls": [acl._asdict() for acl in p.acls]} for p in principals]
        print_json({"topics": [topic._asdict() for topic in planned], "principals": listed})
    elif format is Style.strimzi:
        from ruamel.yaml import YAML

        YAML().dump_all(as_strimzi(planned, principals, cluster), sys.stdout)
    else:
        print(*as_script(planned, principals), sep="\n")


def services_of(
    apps: Sequence[str], mcp_files: Sequence[str], sidecars: Sequence[str]
) -> dict[str, list[Topic]]:
    loaded: list[tuple[str, App]] = []
    for service, _, app in (each.rpartition("=") for each in apps):
        loaded.append((service, load(app, None)))
    for service, _, file in (each.rpartition("=") for each in mcp_files):
        loaded.append((service, load(None, Path(file))))
    owned = [(service or app.name, topic_of(tool)) for service, app in loaded for tool in app.tools]
    owners: dict[str, str] = {}
    services: dict[str, list[Topic]] = {}
    for service, topic in dict.fromkeys(
        [*owned, *((name, toolkit_topic(name)) for name in sidecars)]
    ):
        if owners.setdefault(topic.name, service) != service:
            raise ConfigError(
                f"Both {owners[topic.name]} and {service} serve {topic.name}. List each executor's "
                "APP once."
            )
        services.setdefault(check_name("service name", service), []).append(topic)
    return services


async def topic_rows(url: str, namespace: str) -> list[dict[str, object]]:
    async with existing_namespace(url, namespace) as found, ToolCatalog(found.bus) as catalog:
        queues = [*ROLE_QUEUES.values(), *map(queue_of, catalog.entries.values())]
        health = await health_of(found.bus, queues)
        read = {
            queue.topic: (f"{namespace}.{queue.group}", each.lag) for queue, each in health.items()
        }
        rows: list[dict[str, object]] = []
        for topic, partitions in sorted(found.partitions.items()):
            (group, lag), spans = read.get(topic, (None, None)), await found.bus.spans(topic)
            rows.append(
                {
                    "name": f"{namespace}.{topic}",
                    "partitions": partitions,
                    "records": sum(span.end - span.start for span in spans.values()),
                    "group": group,
                    "lag": lag,
                }
            )
        return rows
