"""Turns a failed request into a `ProviderError` that tells the run's owner what to do."""

import math
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC
from email.utils import parsedate_to_datetime

import httpx2

from toolbus.providers.base import Prompt, ProviderError, ProviderSilent
from toolbus.providers.registry import NO_KEY, Account
from toolbus.wire.agents import ToolChoice
from toolbus.wire.base import FOREVER
from toolbus.wire.reports import ModelFailure
from toolbus.wire.text import printable, shorten

# These are the defaults of the vendors' SDKs.
SILENT_SECONDS = 600.0
CONNECT_SECONDS = 5.0

_RETRYABLE: set[ModelFailure] = {"rate_limited", "overloaded", "provider_error", "connection"}

_ADVICE: dict[ModelFailure, str] = {
    "auth": "Check that {key} holds a valid key with access to this model.",
    "model_not_found": "Check the model's name, and {url} if it is set.",
    "context_overflow": (
        "Send a shorter message, or have tools return less. "
        "If the agent has compaction=None, switch it on."
    ),
    "bad_request": "Check the agent's model, tools and max_output_tokens.",
    "refused": "The provider's content filter blocked it. Reword it, in a new conversation.",
    "forced_choice_refused": (
        "This model cannot be forced to call a tool. Leave tool_choice at auto and ask for the "
        "call in the instructions, or use output= for a structured answer."
    ),
    "quota": "Add credit or raise the spending limit of the account behind {key}.",
    "rate_limited": "If it lasts, run less at once or ask the provider for a higher limit.",
    "overloaded": "If it lasts, let the agent fall back on another provider's model.",
    "provider_error": "If it lasts, check the provider's status, and {url} if it is set.",
    "connection": "If it lasts, check the network, and {url} if it is set.",
}
_ADVICE_WITH_NO_KEY: dict[ModelFailure, str] = {
    "auth": "Check the model worker's identity in the cloud, and that its role may use this model.",
    "quota": "Check the billing and the quotas of the cloud account.",
}

_BY_STATUS: dict[int, ModelFailure] = {
    401: "auth",
    402: "quota",
    403: "auth",
    404: "model_not_found",
    408: "connection",
    409: "provider_error",
    413: "context_overflow",
    # Bedrock's word for a model that has failed.
    424: "provider_error",
    429: "rate_limited",
    503: "overloaded",
    529: "overloaded",
}

# It matches what `describe` writes.
_REDIRECT = re.compile(r"HTTP 3\d\d,")
_ABOUT_CHOICE = re.compile(r"tool[_ ]choice|forced (tool|function)|function.calling.mode", re.I)
_REFUSAL = re.compile(
    r"not (be )?(support|allow|enabled|compatible|available|permitted)|n't support"
    r"|unsupported|incompatible|only\b.{0,20}\bauto",
    re.I,
)

_MAX_DETAIL = 500
# A local server takes any word as its key, and blanking that word would garble the message.
_SHORTEST_SECRET = 8


class Failure(Exception):
    """An error inside an adapter. `detail` may quote a key, so only `explain` may show it."""

    def __init__(
        self,
        reason: ModelFailure,
        detail: str,
        *,
        retry_after: float | None = None,
        advice: str = "",
    ) -> None:
        super().__init__(reason)
        self.reason = reason
        self.detail = detail
        self.retry_after = retry_after
        self.advice = advice or _ADVICE[reason]


def ended_early(detail: str = "the stream ended before the reply was complete") -> Failure:
    advice = f"{_ADVICE['connection']} If the server's streams all end so, set stream=False."
    return Failure("connection", detail, advice=advice)


def unusable_stop(stop: object) -> Failure:
    """Return a failure that is not retried: a retry costs as much and would likely fail too."""
    return Failure(
        "bad_request",
        f"the reply ended with {stop!r}, which leaves no usable answer",
        advice="Ask for less or use another model. If the reason is new, upgrade toolbus.",
    )


class Silence(Failure):
    def __init__(self, seconds: float | None) -> None:
        advice = "If it needs longer, raise Model(timeout=...). If it is down, a fallback helps."
        super().__init__("connection", f"it sent nothing for {seconds:g} s", advice=advice)


def timeout_for(prompt: Prompt, default: float = SILENT_SECONDS) -> httpx2.Timeout:
    """It limits each wait for the next bytes, so a reply that keeps coming may take longer."""
    seconds = min(prompt.model.timeout or default, FOREVER)
    return httpx2.Timeout(seconds, connect=min(seconds, CONNECT_SECONDS))


def connection_lost(error: Exception, timeout: httpx2.Timeout) -> Failure:
    cause = error.__cause__ or error
    if any(isinstance(each, httpx2.ReadTimeout | httpx2.WriteTimeout) for each in (error, cause)):
        return Silence(timeout.read)
    return Failure("connection", f"{type(cause).__name__}: {str(cause) or error}")


def _refuses_forced_choice(failure: Failure, choice: ToolChoice) -> bool:
    """Tell from the error's wording whether the model cannot be forced to call a tool."""
    # No API has a code for this, and a list of such models would soon be out of date.
    suspect = choice.mode == "required" and failure.reason == "bad_request"
    return suspect and all(words.search(failure.detail) for words in (_ABOUT_CHOICE, _REFUSAL))


def reason_of_status(status: int | None) -> ModelFailure:
    """Return the default reason for an HTTP status. An error inside a stream has no status."""
    if status is None:
        return "provider_error"
    return _BY_STATUS.get(status, "provider_error" if status >= 500 else "bad_request")


def describe(status: int | None, said: object) -> str:
    return str(said) if status is None else f"HTTP {status}, {said or 'no explanation'}"


def retry_after(headers: Mapping[str, str], now: float) -> float | None:
    """Return the seconds that the provider asks us to wait, or None if it does not say."""
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if math.isfinite(seconds := float(headers[name]) / per_second):
                return max(seconds, 0)
    with suppress(KeyError, ValueError, OverflowError):
        date = parsedate_to_datetime(headers["retry-after"])
        return max(date.replace(tzinfo=date.tzinfo or UTC).timestamp() - now, 0)
    return None


def explain(failure: Failure, model: str, account: Account) -> ProviderError:
    detail = failure.detail
    if len(account.key) >= _SHORTEST_SECRET:
        detail = detail.replace(account.key, "[key]")
    detail = shorten(printable(" ".join(detail.split())), _MAX_DETAIL).rstrip(".")
    advice, vendor = failure.advice, account.vendor
    if _REDIRECT.match(detail):
        advice = "That is a redirect. Set {url}, or the model's base_url, to the final address."
    elif vendor.extra and failure.reason == "model_not_found":
        advice = "Check the name, that the region, project or resource has it, and {url} if set."
    elif vendor.extra and account.key in ("", NO_KEY):
        advice = _ADVICE_WITH_NO_KEY.get(failure.reason, advice)
    advice = advice.format(key=vendor.key_variable, url=vendor.url_variable)
    retry = failure.reason in _RETRYABLE
    return (ProviderSilent if isinstance(failure, Silence) else ProviderError)(
        failure.reason,
        f"The call to {shorten(printable(model), 128)} failed: {detail}. {advice}",
        retry=retry,
        retry_after=failure.retry_after if retry else None,
    )


@contextmanager
def explained(prompt: Prompt, account: Account) -> Iterator[None]:
    """Raise the block's failures as `ProviderError`, without their cause, which may hold a key."""
    model = prompt.model.name
    try:
        yield
    except Failure as failure:
        if _refuses_forced_choice(failure, prompt.tool_choice):
            failure = Failure("forced_choice_refused", failure.detail)
        raise explain(failure, model, account) from None
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        # Responses are read as plain JSON, so an unexpected shape raises one of these.
        detail = f"its answer could not be read ({type(error).__name__}: {error})"
        raise explain(Failure("provider_error", detail), model, account) from None
