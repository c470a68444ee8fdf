"""The commands about calls that wait for a person."""

from typing import Annotated

import typer

from toolbus.cli import options
from toolbus.cli.options import DEFAULT_KAFKA, DEFAULT_NAMESPACE, setting
from toolbus.cli.output import print_rows

approvals = typer.Typer(help="List, approve and deny waiting calls.", no_args_is_help=True)

CallId = Annotated[str, typer.Argument(metavar="CALL", help="As `list` shows it.")]
By = Annotated[str | None, setting("by", "Who decides; your login if not given.", metavar="NAME")]
Reason = Annotated[
    str, typer.Option(help="Why. The model reads it if the call is denied.", metavar="TEXT")
]


@approvals.command("list")
def list_approvals(
    bus: options.Bus = DEFAULT_KAFKA,
    namespace: options.Namespace = DEFAULT_NAMESPACE,
    json: options.Json = False,
) -> None:
    """Show each waiting call with all its arguments, the oldest first."""
    from toolbus.cli import approving
    from toolbus.cli.process import run_async

    approving.print_approvals(run_async(approving.waiting(bus, namespace)), as_json=json)


@approvals.command()
def approve(
    call: CallId,
    by: By = None,
    reason: Reason = "",
    bus: options.Bus = DEFAULT_KAFKA,
    namespace: options.Namespace = DEFAULT_NAMESPACE,
    json: options.Json = False,
) -> None:
    """Let one call run, with the arguments that `list` shows."""
    _decide(call, True, by, reason, bus, namespace, json)


@approvals.command()
def deny(
    call: CallId,
    by: By = None,
    reason: Reason = "",
    bus: options.Bus = DEFAULT_KAFKA,
    namespace: options.Namespace = DEFAULT_NAMESPACE,
    json: options.Json = False,
) -> None:
    """Refuse one call. The model is told, and the run goes on."""
    _decide(call, False, by, reason, bus, namespace, json)


def _decide(
    call: str, approve: bool, by: str | None, reason: str, bus: str, namespace: str, json: bool
) -> None:
    from toolbus.cli import approving
    from toolbus.cli.process import run_async

    outcome = run_async(approving.decide(bus, namespace, call, approve, by, reason))
    print_rows([{"call": call, "outcome": outcome}], ["call", "outcome"], as_json=json)
