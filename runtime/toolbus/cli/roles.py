"""The commands that run one role as a service."""

import os
from typing import Annotated

import typer

from toolbus.cli import options
from toolbus.cli.options import DEFAULT_KAFKA, DEFAULT_NAMESPACE, Format, Level, setting
from toolbus.cli.output import say
from toolbus.errors import ConfigError

Port = Annotated[
    int | None, setting("port", "Serve /metrics, /healthz and /readyz.", min=0, max=65535)
]
Host = Annotated[str, setting("host", "The address for --port.", metavar="ADDRESS")]
Drain = Annotated[
    float, setting("drain", "Seconds that running work may take after SIGTERM.", min=0)
]
Service = Annotated[
    str | None,
    setting(
        "service", "Shared by this service's replicas; APP's name if not given.", metavar="NAME"
    ),
]


def executor(
    app: Annotated[
        str | None, typer.Argument(metavar="[APP]", help="A Python file, or a module's name.")
    ] = None,
    mcp: options.Mcp = None,
    sidecar: Annotated[
        str | None, setting("sidecar", "Also serve the tools of this program.", metavar="URL")
    ] = None,
    service: Service = None,
    bus: options.Kafka = DEFAULT_KAFKA,
    namespace: options.Namespace = DEFAULT_NAMESPACE,
    partitions: options.Partitions = None,
    create_topics: options.CreateTopics = True,
    blobs: options.Blobs = None,
    port: Port = None,
    host: Host = "127.0.0.1",
    drain: Drain = 60,
    log_level: options.LogLevel = Level.info,
    log_format: options.LogFormat = Format.text,
) -> None:
    """Announce APP's tools and run their calls."""
    from toolbus.cli.loading import load
    from toolbus.cli.serving import Placement, serve
    from toolbus.services.executor import executor
    from toolbus.wire.signing import KEY_VARIABLE

    if not (app or mcp or sidecar):
        raise ConfigError("Give an APP, --mcp FILE or --sidecar URL.")
    loaded = load(app, mcp)
    name = service or loaded.name
    if not name:
        raise ConfigError("Give --service NAME, the same for each replica of this program.")
    if sidecar:
        from toolbus.toolkits.http import sidecar_tools

        loaded.tools.append(sidecar_tools(sidecar, name=name))
    if not loaded.tools:
        advice = "Decorate a top-level function with @tool." if app else "Enable a server."
        raise ConfigError(f"{app or mcp} defines no tools. {advice}")
    if os.environ.pop(KEY_VARIABLE, None):
        say(f"Warning: an executor should not be given {KEY_VARIABLE}. It does not use it.")
    serve(
        f"Executor {name} ({', '.join(tool.name for tool in loaded.tools)})",
        lambda deployment, blobs: executor(
            deployment,
            loaded.tools,
            service=name,
            lifespan=loaded.lifespan,
            blobs=blobs,
            drain_seconds=drain,
        ),
        Placement(
            bus, namespace, partitions, create_topics, log_level, log_format, blobs, host, port
        ),
        runs_app=True,
    )


def model_worker(
    app: Annotated[
        str | None,
        typer.Argument(
            metavar="[APP]", help="Needed only for guards, approval rules and scripted models."
        ),
    ] = None,
    concurrency: Annotated[
        int | None, setting("concurrency", "Model calls at once; 128 if not given.", min=1)
    ] = None,
    bus: options.Kafka = DEFAULT_KAFKA,
    namespace: options.Namespace = DEFAULT_NAMESPACE,
    partitions: options.Partitions = None,
    create_topics: options.CreateTopics = True,
    blobs: options.Blobs = None,
    port: Port = None,
    host: Host = "127.0.0.1",
    drain: Drain = 60,
    log_level: options.LogLevel = Level.info,
    log_format: options.LogFormat = Format.text,
) -> None:
    """Call the models, and publish the tool calls they make.

    Keys and base URLs come from each vendor's usual variables, such as ANTHROPIC_API_KEY.
    """
    from toolbus.cli.serving import Placement, serve
    from toolbus.services.model_worker import DEFAULT_CONCURRENCY, model_worker

    code = {}
    if app:
        from toolbus.agent import code_of
        from toolbus.app import load_app

        code = code_of(load_app(app).agents)
    serve(
        "Model worker",
        lambda deployment, blobs: model_worker(
            deployment,
            code,
            concurrency=concurrency or DEFAULT_CONCURRENCY,
            blobs=blobs,
            drain_seconds=drain,
        ),
        Placement(
            bus, namespace, partitions, create_topics, log_level, log_format, blobs, host, port
        ),
        runs_app=bool(code),
    )


def aggregator(
    bus: options.Kafka = DEFAULT_KAFKA,
    namespace: options.Namespace = DEFAULT_NAMESPACE,
    partitions: options.Partitions = None,
    create_topics: options.CreateTopics = True,
    blobs: options.Blobs = None,
    port: Port = None,
    host: Host = "127.0.0.1",
    accept_loss: Annotated[
        bool,
        setting("accept-loss", "Go on after a loss of data, and fail the runs that were open."),
    ] = False,
    log_level: options.LogLevel = Level.info,
    log_format: options.LogFormat = Format.text,
) -> None:
    """Keep the conversations, and bundle each turn's results."""
    from toolbus.cli.serving import Placement, serve
    from toolbus.services.aggregator import aggregator

    serve(
        "Aggregator",
        lambda deployment, blobs: aggregator(deployment, blobs=blobs, accept_loss=accept_loss),
        Placement(
            bus, namespace, partitions, create_topics, log_level, log_format, blobs, host, port
        ),
    )
