"""Stands in for the shop's database."""

from dataclasses import dataclass
from decimal import Decimal

from toolbus import ToolError


@dataclass(frozen=True)
class Product:
    name: str
    price: Decimal
    stock: int


PRODUCTS = {
    "TEA-01": Product("green tea", Decimal("4.50"), 120),
    "TEA-02": Product("black tea", Decimal("3.80"), 64),
    "MUG-07": Product("blue mug", Decimal("9.00"), 14),
    "POT-03": Product("glass teapot", Decimal("24.00"), 0),
}

# How long a look-up takes, which makes parallel calls visible.
LATENCY = 0.4


def find(sku: str) -> Product:
    if sku not in PRODUCTS:
        raise ToolError(f"No product {sku}. Find the code with stock_search.")
    return PRODUCTS[sku]
