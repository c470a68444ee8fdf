"""The commands that start a run."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from toolbus.cli import options
from toolbus.cli.options import DEFAULT_KAFKA, DEFAULT_NAMESPACE, Level
from toolbus.cli.output import say
from toolbus.errors import ConfigError

if TYPE_CHECKING:
    from toolbus.wire.attachments import Attachment


Conversation = Annotated[
    str | None, typer.Option(help="Runs that share a name share their history.", metavar="NAME")
]
Key = Annotated[
    str | None,
    typer.Option("--id", help="An idempotency key: the same again finds its run.", metavar="KEY"),
]
Context = Annotated[
    str | None, typer.Option(help="An object for tools to read as Context.values.", metavar="JSON")
]
Attach = Annotated[
    list[Path] | None,
    typer.Option(help="An image, a PDF or a text file to send along. Repeatable.", metavar="FILE"),
]


def demo(
    text: Annotated[
        str | None, typer.Argument(metavar="[TEXT]", help="A request of your own.")
    ] = None,
    bus: options.Bus = "memory://",
    namespace: options.Namespace = "toolbus-demo",
    json: options.Json = False,
    log_level: options.LogLevel = Level.warning,
) -> None:
    """Watch a small shop write a quote, start to finish.

    Uses a real model if ANTHROPIC_API_KEY or OPENAI_API_KEY is set, and built-in rules if not.
    """
    from toolbus.demo import clerk, shop

    if shop.model:
        say(f"Model: {shop.model}")
    else:
        say("Model: built-in rules, as neither ANTHROPIC_API_KEY nor OPENAI_API_KEY is set.")
    text = clerk.EXAMPLE if text is None else text
    say(f"Request: {text}\n")
    run(shop.__name__, text, bus=bus, namespace=namespace, json=json, log_level=log_level)


def run(
    app: options.App,
    text: options.Text,
    agent: options.Agent = None,
    mcp: options.Mcp = None,
    blobs: options.Blobs = None,
    attach: Attach = None,
    conversation: Conversation = None,
    id: Key = None,
    context: Context = None,
    bus: options.Bus = "memory://",
    namespace: options.Namespace = DEFAULT_NAMESPACE,
    json: options.Json = False,
    log_level: options.LogLevel = Level.warning,
) -> None:
    """Do one run with every role in this process.

    A call that needs approval is asked about at the terminal, and denied if there is none.
    """
    from contextlib import redirect_stdout

    from toolbus.cli import watching
    from toolbus.cli.loading import choose_agent, load
    from toolbus.cli.process import run_async

    input, attachments, values = _read_text(text), _read_files(attach), _parse_context(context)
    # What tools print must not get into the result.
    with redirect_stdout(sys.stderr):
        loaded = load(app, mcp)
        name = choose_agent(app, loaded, agent)
        result = run_async(
            watching.run_here(
                loaded,
                bus,
                namespace,
                blobs,
                lambda client: client.submit(
                    name,
                    input,
                    attachments=attachments,
                    conversation=conversation,
                    id=id,
                    context=values,
                ),
            ),
            log_level,
        )
    watching.conclude(result, as_json=json)


def submit(
    agent: Annotated[str, typer.Argument(metavar="AGENT", help="A published agent's name.")],
    text: options.Text,
    attach: Attach = None,
    conversation: Conversation = None,
    id: Key = None,
    context: Context = None,
    bus: options.Kafka = DEFAULT_KAFKA,
    namespace: options.Namespace = DEFAULT_NAMESPACE,
    json: options.Json = False,
) -> None:
    """Do one run on a deployment, and wait for it.

    Ctrl-C leaves the run going. A call that needs approval waits for `toolbus approvals`.
    """
    from toolbus.cli import watching
    from toolbus.cli.process import require_kafka, run_async

    require_kafka(bus)
    input, attachments, values = _read_text(text), _read_files(attach), _parse_context(context)
    result = run_async(
        watching.run_there(
            bus,
            namespace,
            lambda client: client.submit(
                agent,
                input,
                attachments=attachments,
                conversation=conversation,
                id=id,
                context=values,
            ),
        )
    )
    watching.conclude(result, as_json=json)


def _read_text(text: str) -> str:
    from toolbus.client.messages import MAX_INPUT_BYTES

    if text != "-":
        return text
    try:
        return sys.stdin.buffer.read(MAX_INPUT_BYTES + 4).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ConfigError("Standard input must be UTF-8 text of at most 4 MiB.") from None


def _read_files(paths: list[Path] | None) -> "list[Attachment]":
    from toolbus.wire.attachments import Attachment

    return [Attachment.from_file(path) for path in paths or ()]


def _parse_context(text: str | None) -> dict[str, Any]:
    import json

    try:
        values = json.loads(text or "{}")
    except (ValueError, RecursionError):
        values = None
    if not isinstance(values, dict):
        raise ConfigError("""--context must be a JSON object, such as '{"tenant": "acme"}'.""")
    return values
