"""A model worker's metrics and spans. They count each call that a provider got, repeats too."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import cache

from prometheus_client import Gauge, Histogram

from toolbus.providers import Completion, Prompt, ProviderError
from toolbus.telemetry import metrics, tracing
from toolbus.telemetry.metrics import bounded
from toolbus.wire.transcript import Usage


@cache
def _series(model: str) -> tuple[Gauge, Histogram]:
    return metrics.MODEL_IN_FLIGHT.labels(model), metrics.MODEL_DURATION.labels(model)


async def measured(
    turn: str, prompt: Prompt, complete: Callable[[Prompt], Awaitable[Completion]]
) -> Completion:
    model, started, heard = bounded(prompt.model.name), time.perf_counter(), False

    def on_text(text: str) -> None:
        nonlocal heard
        if not heard:
            heard = True
            metrics.MODEL_FIRST_TOKEN.labels(model).observe(time.perf_counter() - started)
        prompt.on_text(text)

    in_flight, duration = _series(model)
    with tracing.model_span(turn, prompt.model.name) as span, in_flight.track_inprogress():
        try:
            completion = await complete(replace(prompt, on_text=on_text))
        except Exception as error:
            reason = error.reason if isinstance(error, ProviderError) else "model_error"
            metrics.MODEL_ERRORS.labels(model, bounded(reason)).inc()
            span |= tracing.failure(reason)
            raise
        span |= tracing.usage_attributes(completion.usage)
    duration.observe(time.perf_counter() - started)
    _count(bounded(prompt.prefix.agent), model, completion.usage)
    return completion


def _count(agent: str, model: str, usage: Usage) -> None:
    if usage.input_tokens or usage.output_tokens:
        for name, amount in usage:
            if name != "cost":
                metrics.MODEL_TOKENS.labels(agent, model, name.removesuffix("_tokens")).inc(amount)
    if usage.cost is not None:
        metrics.MODEL_COST.labels(agent, model).inc(usage.cost)
