"""What the `genai_prices` list says of a model: its window, and its price unless it has its own."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from toolbus.providers.registry import import_lock, url_and_vendor
from toolbus.wire.agents import ModelSpec, Price
from toolbus.wire.transcript import Usage

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

Tariff = Callable[[Usage], float | None]
"""A function that returns the cost of a model call's usage, in US dollars."""


async def find_tariff(model: ModelSpec) -> Tariff | None:
    """Return the model's tariff, or None if no price is known."""
    if model.price:
        return partial(_cost_at, model.price)
    if seller := url_and_vendor(model):
        # The price list takes a second to load, and Kafka's heartbeats share this loop.
        return await asyncio.to_thread(_listed_tariff, model.name.partition(":")[2], *seller)
    return None


async def find_window(model: ModelSpec) -> int | None:
    """Return how many tokens the model's context holds, or None if that is not known."""
    if not (seller := url_and_vendor(model)):
        return None
    listed = await asyncio.to_thread(_listed, model.name.partition(":")[2], *seller)
    return listed[1].context_window if listed else None


def _cost_at(price: Price, usage: Usage) -> float:
    fresh = max(usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens, 0)
    charges = (
        (fresh, price.input),
        (usage.cache_read_tokens, price.cache_read),
        (usage.cache_write_tokens, price.cache_write),
        (usage.output_tokens, price.output),
    )
    return sum(tokens * (price.input if rate is None else rate) for tokens, rate in charges) / 1e6


def _listed(model: str, url: str, vendor: str) -> "tuple[str, ModelInfo] | None":
    """Return who sells the model at that URL, and its entry in the list."""
    with import_lock:
        from genai_prices.data_snapshot import get_snapshot

        prices = get_snapshot()
    # A known host sets its own prices. Any other is taken for a gateway to the API's vendor.
    with suppress(LookupError):
        vendor = prices.find_provider(None, None, url).id
    try:
        return vendor, prices.find_provider_model(model, None, vendor, None)[1]
    except LookupError:
        return None


def _listed_tariff(model: str, url: str, vendor: str) -> Tariff | None:
    if not (listed := _listed(model, url, vendor)):
        return None
    import genai_prices

    def cost(usage: Usage) -> float | None:
        cached = usage.cache_read_tokens + usage.cache_write_tokens
        try:
            counts = genai_prices.Usage(
                input_tokens=max(usage.input_tokens, cached),
                output_tokens=usage.output_tokens,
                cache_read_tokens=usage.cache_read_tokens,
                cache_write_tokens=usage.cache_write_tokens,
            )
            return float(genai_prices.calc_price(counts, model, provider_id=listed[0]).total_price)
        except ValueError:
            # Invalid token counts must not lose a reply that has been paid for.
            return None

    return cost
