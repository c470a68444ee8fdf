"""The topics of the default namespace, as AsyncAPI and as Strimzi manifests."""

from scripts.record_schemas import ANY_TOOL, SHAPES, file_of
from toolbus.cli.options import DEFAULT_NAMESPACE
from toolbus.wire import topics
from toolbus.wire.base import FORMAT_VERSION, JsonObject
from toolbus.wire.topics import Topic

REPLICAS = 3

_SENDS = {
    "client": [topics.INBOX, topics.AGENTS],
    "aggregator": [
        topics.INBOX,
        topics.MODEL_REQUESTS,
        ANY_TOOL,
        topics.SIGNALS,
        topics.EVENTS,
        topics.SNAPSHOTS,
        topics.TOOLS,
        topics.DEAD_LETTERS,
    ],
    "model-worker": [topics.INBOX, ANY_TOOL, topics.DELTAS, topics.TOOLS, topics.DEAD_LETTERS],
    "executor": [topics.INBOX, topics.DELTAS, topics.TOOLS, topics.DEAD_LETTERS],
}
_RECEIVES = {
    "client": [topics.INBOX, topics.EVENTS, topics.DELTAS, topics.AGENTS],
    "aggregator": [topics.INBOX, topics.SNAPSHOTS, topics.TOOLS],
    "model-worker": [topics.MODEL_REQUESTS, topics.SIGNALS, topics.TOOLS, topics.AGENTS],
    "executor": [ANY_TOOL, topics.SIGNALS, topics.TOOLS],
}


def _id(topic: Topic) -> str:
    return file_of(topic.name).removesuffix(".json")


def _partitions(topic: Topic) -> int:
    return topic.partitions or topics.DEFAULT_PARTITIONS


def _channel(topic: Topic) -> JsonObject:
    settings: JsonObject = {
        name: int(value) if value.isdigit() else value for name, value in topic.config.items()
    }
    settings["cleanup.policy"] = [settings["cleanup.policy"]]
    name, parameters = topic.name, {"namespace": {"default": DEFAULT_NAMESPACE}}
    if topic == ANY_TOOL:
        name = "tool.{tool}"
        parameters["tool"] = {"description": "The tool's name, as a model sees it"}
    record = {
        "payload": {"$ref": f"../schemas/{file_of(topic.name)}"},
        "bindings": {"kafka": {"key": {"type": "string", "description": topic.key}}},
    }
    return {
        "address": f"{{namespace}}.{name}",
        "description": topic.purpose,
        "parameters": parameters,
        "messages": {"record": record},
        "bindings": {"kafka": {"partitions": _partitions(topic), "topicConfiguration": settings}},
    }


def asyncapi() -> JsonObject:
    return {
        "asyncapi": "3.0.0",
        "info": {"title": "toolbus", "version": str(FORMAT_VERSION)},
        "defaultContentType": "application/json",
        "channels": {_id(topic): _channel(topic) for topic in SHAPES},
        "operations": {
            f"{role}.{action}.{_id(topic)}": {
                "action": action,
                "channel": {"$ref": f"#/channels/{_id(topic)}"},
            }
            for action, roles in (("send", _SENDS), ("receive", _RECEIVES))
            for role, used in roles.items()
            for topic in used
        },
    }


def strimzi() -> list[JsonObject]:
    return [
        {
            "apiVersion": "kafka.strimzi.io/v1",
            "kind": "KafkaTopic",
            "metadata": {
                "name": f"{DEFAULT_NAMESPACE}.{topic.name}",
                "labels": {"strimzi.io/cluster": "kafka"},
            },
            "spec": {
                "partitions": _partitions(topic),
                "replicas": REPLICAS,
                "config": topic.config | {"min.insync.replicas": str(REPLICAS - 1)},
            },
        }
        for topic in topics.CORE_TOPICS
    ]
