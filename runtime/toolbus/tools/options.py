"""A tool's options, and the policy that follows from them."""

from collections.abc import Callable, Sequence
from typing import TypedDict

from pydantic import BaseModel, Field, ValidationError

from toolbus.errors import ConfigError
from toolbus.tools.calling import accepts, is_async
from toolbus.tools.guarding import Guard
from toolbus.wire.base import KIB, MIB, JsonObject, describe_problems
from toolbus.wire.tools import Effect, ToolPolicy

_RETRIES_IF_REPEATABLE = 2

ApprovalFunction = Callable[[JsonObject], object]


class Options(TypedDict, total=False):
    effect: Effect
    """`"read"`, `"write"` (the default), or `"irreversible"`: a write that needs approval."""
    idempotent: bool
    """Whether running one call twice does no more than running it once."""
    approval: bool | ApprovalFunction | None
    """Whether a person must approve a call, or a function of its arguments that says so."""
    check: Guard | None
    """A function of the arguments and the `Context`, that refuses a call before it runs."""
    result_guards: Guard | Sequence[Guard]
    """Functions that pass, rewrite or block a result before it leaves the executor."""
    polling: bool
    """Whether a model may make the same call again and again."""
    offload_above: int
    """Bytes of a result beyond which it goes to the blob store, if there is one."""
    timeout: float
    """Seconds that one attempt may run."""
    queue_timeout: float
    """Seconds that a call may wait for an executor."""
    retries: int | None
    """Further attempts after a crash or a timeout. Only for reads and idempotent writes."""
    concurrency: int
    """Calls at once, in each replica."""
    rate_limit: float | None
    """Calls a second, in each replica."""
    partitions: int | None
    """Of the tool's topic. None takes the deployment's number."""


class Settings(BaseModel, strict=True, extra="forbid", frozen=True, allow_inf_nan=False):
    """`Options`, checked and with their defaults."""

    effect: Effect = "write"
    idempotent: bool = False
    approval: object = None
    check: object = None
    result_guards: object = ()
    polling: bool = False
    offload_above: int = Field(default=32 * KIB, ge=4 * KIB, le=MIB)
    timeout: float = Field(default=60, gt=0)
    queue_timeout: float = Field(default=300, gt=0)
    retries: int | None = Field(default=None, ge=0)
    concurrency: int = Field(default=16, ge=1)
    rate_limit: float | None = Field(default=None, gt=0)
    partitions: int | None = Field(default=None, ge=1)


def settings_from(options: Options) -> Settings:
    try:
        return Settings.model_validate(options)
    except ValidationError as error:
        raise ConfigError(
            f"its options are invalid ({describe_problems(error)}). "
            f"The options are: {', '.join(Settings.model_fields)}."
        ) from None


def policy_from(settings: Settings) -> ToolPolicy:
    repeatable = settings.effect == "read" or settings.idempotent
    if settings.retries and not repeatable:
        raise ConfigError(
            f"retries={settings.retries} could repeat its side effect, because a write that fails "
            'may still have happened. Drop retries; or, if a repeat is safe, add effect="read" '
            "or idempotent=True."
        )
    default_retries = _RETRIES_IF_REPEATABLE if repeatable else 0
    approval = settings.effect == "irreversible" if settings.approval is None else settings.approval
    return ToolPolicy(
        effect=settings.effect,
        idempotent=settings.idempotent,
        approval=approval is True,
        timeout=settings.timeout,
        queue_timeout=settings.queue_timeout,
        retries=default_retries if settings.retries is None else settings.retries,
    )


def rule_from(settings: Settings) -> ApprovalFunction | None:
    rule = settings.approval
    if rule is None or isinstance(rule, bool):
        return None
    if not callable(rule) or not accepts(rule, count=1):
        raise ConfigError(
            "approval must be True, False, or a function of one dict of arguments, such as "
            '`lambda arguments: arguments["amount"] > 100`.'
        )
    if is_async(rule):
        raise ConfigError("its approval rule is async. Make it a quick, plain function.")
    return rule
