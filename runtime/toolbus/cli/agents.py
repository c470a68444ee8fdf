"""`toolbus agents`: publishing and listing agents."""

from collections.abc import Mapping
from typing import Annotated

import typer

from toolbus.agent import spec_of
from toolbus.app import load_app
from toolbus.bus import open_bus
from toolbus.cli import options
from toolbus.cli.options import DEFAULT_KAFKA, DEFAULT_NAMESPACE
from toolbus.cli.output import print_rows
from toolbus.cli.process import async_command, existing_namespace, require_kafka, run_async
from toolbus.errors import ConfigError
from toolbus.namespace import AgentCatalog, create_namespace, publish_agents
from toolbus.wire.topics import DEFAULT_PARTITIONS

agents = typer.Typer(help="Publish and list agents.", no_args_is_help=True)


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
    require_kafka(bus)
    specs = [spec_of(agent) for agent in load_app(app).agents]
    if not specs:
        raise ConfigError(f"{app} defines no agents. Assign an Agent(...) to a top-level name.")

    async def publish() -> Mapping[str, str]:
        async with open_bus(bus, namespace) as opened:
            await create_namespace(
                opened, partitions or DEFAULT_PARTITIONS, may_create=create_topics
            )
            return await publish_agents(opened, specs)

    rows = [{"agent": name, "outcome": outcome} for name, outcome in run_async(publish()).items()]
    print_rows(rows, ["agent", "outcome"], as_json=json)


@agents.command("list")
@async_command
async def list_agents(
    bus: options.Bus = DEFAULT_KAFKA,
    namespace: options.Namespace = DEFAULT_NAMESPACE,
    json: options.Json = False,
) -> None:
    """Show the published agents."""
    async with existing_namespace(bus, namespace) as found, AgentCatalog(found.bus) as catalog:
        agents = sorted(catalog.entries.items())
    rows = [
        agent.model_dump(mode="json", exclude={"v", "kind"}) | {"model": agent.model.name}
        for _, agent in agents
    ]
    if_none = "No agents yet. Publish some with `toolbus agents apply APP`."
    print_rows(rows, ["name", "model", "tools"], as_json=json, if_none=if_none)
