"""Renders planned topics and ACLs as commands for Kafka's own tools, or as Strimzi manifests."""

import hashlib
import re
import shlex
from collections.abc import Iterator, Sequence
from itertools import groupby

from toolbus.ops.plan import PlannedTopic, Principal
from toolbus.wire.base import JsonObject

_CONNECT = '--bootstrap-server "$BROKERS" --command-config "$ADMIN_CONFIG"'


def as_script(topics: Sequence[PlannedTopic], principals: Sequence[Principal]) -> Iterator[str]:
    yield "# Set BROKERS to HOST:PORT, and ADMIN_CONFIG to an administrator's properties file."
    yield "set -eu"
    yield f'topic() {{ kafka-topics.sh {_CONNECT} --create --if-not-exists "$@"; }}'
    yield f'allow() {{ kafka-acls.sh {_CONNECT} --add "$@"; }}'
    yield "\n# Topics"
    for topic in topics:
        sizes = ["--partitions", str(topic.partitions), "--replication-factor", str(topic.replicas)]
        config = (word for each in topic.config.items() for word in ("--config", "=".join(each)))
        yield shlex.join(["topic", "--topic", topic.name, *sizes, *config])
    for principal in principals:
        group = f", in the consumer group {principal.group}" if principal.group else ""
        yield f"\n# {principal.name}{group}{'NAME' * group.endswith('.')}"
        ordered = sorted(principal.acls, key=lambda acl: (acl.operation, acl.pattern))
        for (operation, pattern), acls in groupby(
            ordered, lambda acl: (acl.operation, acl.pattern)
        ):
            who = ["--allow-principal", f"User:{principal.name}", "--operation", operation]
            resources = (word for acl in acls for word in (f"--{acl.resource}", acl.name))
            yield shlex.join(["allow", *who, "--resource-pattern-type", pattern, *resources])


def as_strimzi(
    topics: Sequence[PlannedTopic], principals: Sequence[Principal], cluster: str
) -> list[JsonObject]:
    def manifest(kind: str, name: str, spec: JsonObject) -> JsonObject:
        metadata = {"name": _kubernetes_name(name), "labels": {"strimzi.io/cluster": cluster}}
        return {
            "apiVersion": "kafka.strimzi.io/v1",
            "kind": kind,
            "metadata": metadata,
            "spec": spec,
        }

    return [manifest("KafkaTopic", topic.name, _topic(topic)) for topic in topics] + [
        manifest("KafkaUser", principal.name, _user(principal)) for principal in principals
    ]


def _topic(topic: PlannedTopic) -> JsonObject:
    spec = topic._asdict()
    return {"topicName": spec.pop("name"), **spec}


def _user(principal: Principal) -> JsonObject:
    acls = [
        {
            "resource": {
                "type": acl.resource,
                "name": acl.name,
                "patternType": acl.pattern.removesuffix("ed"),
            },
            "operations": [acl.operation],
        }
        for acl in principal.acls
    ]
    return {
        "authentication": {"type": "scram-sha-512"},
        "authorization": {"type": "simple", "acls": acls},
    }


def _kubernetes_name(name: str) -> str:
    allowed = re.sub(r"[^a-z0-9.]+", "-", name.lower()).replace(".-", ".").replace("-.", ".")
    if allowed == name and not name.endswith("-"):
        return name
    return f"{allowed.rstrip('-.')}-{hashlib.sha256(name.encode()).hexdigest()[:6]}"
