"""The warehouse's tools."""

import asyncio

from toolbus import tool
from toolbus.dev.demo.products import LATENCY, PRODUCTS, find


@tool(effect="read", timeout=5)
async def stock_level(sku: str) -> int:
    """Return the units in stock. Call before quoting a price.

    Args:
        sku: Product code, such as "TEA-01".
    """
    await asyncio.sleep(LATENCY)
    return find(sku).stock


@tool(effect="read", timeout=5)
async def stock_search(query: str) -> list[dict[str, str]]:
    """Return codes and names of matching products. Call when a code is missing or wrong.

    Args:
        query: Words from the product's name.
    """
    await asyncio.sleep(LATENCY)
    words = set(query.lower().split())
    shared = {sku: len(words & set(product.name.split())) for sku, product in PRODUCTS.items()}
    ranked = sorted(shared, key=lambda sku: -shared[sku])
    return [{"sku": sku, "name": PRODUCTS[sku].name} for sku in ranked if shared[sku]]
