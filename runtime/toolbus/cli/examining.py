"""What `doctor` looks at."""

import os
from collections.abc import Sequence
from contextlib import AsyncExitStack

from toolbus.bus import is_embedded, open_bus
from toolbus.catalog import AgentCatalog, Deployment, ToolCatalog, checkup, create_deployment
from toolbus.catalog.checkup import Check
from toolbus.catalog.health import ROLE_QUEUES, health_of, queue_of
from toolbus.catalog.losses import Losses
from toolbus.cli.output import one_line, print_json
from toolbus.errors import ConfigError, ToolbusError
from toolbus.providers import KEY_VARIABLES
from toolbus.wire.topics import DEFAULT_PARTITIONS


async def examine(url: str, namespace: str) -> list[Check]:
    if is_embedded(url):
        raise ConfigError("doctor checks a deployment. Give --bus kafka://HOST:PORT.")
    checks, step = [], "connection"
    try:
        async with AsyncExitStack() as stack:
            bus = await stack.enter_async_context(open_bus(url, namespace))
            checks.append(Check(step, "ok", f"Connected to {url}."))
            step = "topics"
            deployment = await create_deployment(bus, DEFAULT_PARTITIONS, may_create=False)
            step = "access"
            checks += await _examine(deployment)
    except ToolbusError as error:
        problem, _, fix = str(error).partition(". ")
        checks.append(Check(step, "fail", f"{problem.rstrip('.')}.", fix))
    return checks


async def _examine(deployment: Deployment) -> list[Check]:
    bus = deployment.bus
    async with ToolCatalog(bus) as tools, AgentCatalog(bus) as agents, Losses(bus) as losses:
        queues = [*ROLE_QUEUES.values(), *map(queue_of, tools.entries.values())]
        health, facts = await health_of(bus, queues), await bus.describe()
    variables = {
        variable: model.name
        for agent in agents.entries.values()
        for model in agent.models
        if (
            variable := model.key_variable
            or (None if model.base_url else KEY_VARIABLES.get(model.provider))
        )
    }
    sections = {
        Check(
            "topics", "ok", f"{len(facts)} exist, with the right settings."
        ): checkup.check_topics(facts),
        Check("replication", "ok", "Any one broker can be lost."): checkup.check_replication(facts),
        Check("data", "ok", "No loss has been noticed."): checkup.check_data(losses.entries),
        Check("signing key", "ok", "The aggregators accept it."): checkup.check_signing(
            deployment.keyring, agents.accepted_keys
        ),
        Check("model keys", "ok", "None is missing here."): checkup.check_model_keys(
            variables, os.environ
        ),
        Check("roles", "ok", "Aggregators and model workers are running."): checkup.check_roles(
            health
        ),
        Check("tools", "ok", f"All {len(tools.entries)} have a replica."): checkup.check_tools(
            tools.entries, health
        ),
        Check("agents", "ok", "Each finds its tools."): checkup.check_agents(
            agents.entries, tools.entries
        ),
    }
    return [check for if_well, found in sections.items() for check in list(found) or [if_well]]


def print_checks(checks: Sequence[Check], *, as_json: bool) -> None:
    if as_json:
        print_json({"items": [check._asdict() for check in checks]})
        return
    for check in checks:
        print(f"{check.status:5} {check.check:12} {one_line(check.message, 600)}")
        if check.fix:
            print(f"{'':18} {one_line(check.fix, 600)}")
