"""The price list: `toolbus executor executors/pricing.py`."""

from toolbus.demo import pricing

tools = [pricing.price_lookup]
