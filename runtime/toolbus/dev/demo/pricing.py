"""The price list's tool. It blocks, as many database drivers do, so it runs on a thread."""

import time
from decimal import Decimal

from toolbus import tool
from toolbus.dev.demo.products import LATENCY, find


@tool(effect="read", timeout=5)
def price_lookup(sku: str) -> Decimal:
    """Return the price of one unit, in euros. Call before quoting it.

    Args:
        sku: Product code, such as "TEA-01".
    """
    time.sleep(LATENCY / 2)
    return find(sku).price
