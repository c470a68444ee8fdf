"""`toolbus agents`: publishing and listing agents."""

from collections.abc import Sequence
from typing import Annotated

import typer

from toolbus.agent import spec_of
from toolbus.app import load_app
from toolbus.bus import open_bus
from toolbus.cli import options
from toolbus.cli.options import DEFAULT_KAFKA, DEFAULT_NAMESPACE
from toolbus.cli.output import Rows, print_rows
from toolbus.cli.process import existing_namespace, require_kafka, run_async
from toolbus.errors import ConfigError
from toolbus.namespace import AgentCatalog, create_namespace, publish_agents
from toolbus.wire.agents import AgentSpec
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
    rows = run_async(apply_agents(bus, namespace, partitions, create_topics, specs))
    print_rows(rows, ["agent", "outcome"], as_json=json)


@agents.command("list")
def list_agents(
    bus: options.Bus = DEFAULT_KAFKA,
    namespace: options.Namespace = DEFAULT_NAMESPACE,
    json: options.Json = False,
) -> None:
    """Show the published agents."""
    rows = run_async(agent_rows(bus, namespace))
    if_none = "No agents yet. Publish some with `toolbus agents apply APP`."
    print_rows(rows, ["name", "model", "tools"], as_json=json, if_none=if_none)


async def apply_agents(
    url: str, namespace: str, partitions: int | None, may_create: bool, agents: Sequence[AgentSpec]
) -> Rows:
    async with open_bus(url, namespace) as bus:
        await create_namespace(bus, partitions or DEFAULT_PARTITIONS, may_create=may_create)
        outcomes = await publish_agents(bus, agents)
    return [{"agent": name, "outcome": outcome} for name, outcome in outcomes.items()]


async def agent_rows(url: str, namespace: str) -> Rows:
    async with existing_namespace(url, namespace) as found, AgentCatalog(found.bus) as catalog:
        agents = sorted(catalog.entries.items())
    return [
        agent.model_dump(mode="json", exclude={"v", "kind"}) | {"model": agent.model.name}
        for _, agent in agents
    ]
