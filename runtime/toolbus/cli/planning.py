"""What `topics plan` reads and prints."""

import sys
from collections.abc import Sequence
from pathlib import Path

from toolbus.app import App
from toolbus.bus import check_name
from toolbus.catalog.manifests import as_script, as_strimzi
from toolbus.catalog.plan import PlannedTopic, Principal
from toolbus.cli.loading import load
from toolbus.cli.output import print_json
from toolbus.errors import ConfigError
from toolbus.services.executor import topic_of
from toolbus.wire.topics import Topic, toolkit_topic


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


def print_plan(
    topics: Sequence[PlannedTopic], principals: Sequence[Principal], style: str, cluster: str
) -> None:
    if style == "json":
        listed = [p._asdict() | {"acls": [acl._asdict() for acl in p.acls]} for p in principals]
        print_json({"topics": [topic._asdict() for topic in topics], "principals": listed})
    elif style == "strimzi":
        from ruamel.yaml import YAML

        YAML().dump_all(as_strimzi(topics, principals, cluster), sys.stdout)
    else:
        print(*as_script(topics, principals), sep="\n")
