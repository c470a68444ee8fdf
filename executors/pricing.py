"""The price list: `toolbus executor executors/pricing.py`."""

from toolbus.demo.pricing import price_lookup

tools = [price_lookup]
