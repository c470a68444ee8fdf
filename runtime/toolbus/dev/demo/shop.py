"""The whole shop as one APP."""

import os

from toolbus import Agent
from toolbus.dev.demo.clerk import clerk
from toolbus.dev.demo.pricing import price_lookup
from toolbus.dev.demo.quotes import lifespan, quote_send, quote_write
from toolbus.dev.demo.stock import stock_level, stock_search
from toolbus.testing import ScriptedModel

__all__ = ["lifespan", "model", "shop", "tools"]

_MODELS = {
    "ANTHROPIC_API_KEY": "anthropic:claude-sonnet-5-5",
    "OPENAI_API_KEY": "openai:gpt-6.1-terra",
}

model = next((name for key, name in _MODELS.items() if os.environ.get(key, "").strip()), None)

tools = [stock_level, stock_search, price_lookup, quote_write, quote_send]

shop = Agent(
    "shop",
    model=model or ScriptedModel(clerk),
    tools=["stock_*", "price_*", "quote_*"],
    instructions=(
        "You write quotes for a tea shop. Look up the stock and the price of every product, all "
        "at once. If a code is wrong, search for the product by name. Then write one quote, send "
        "it if you are asked to, and answer with its number, its total and anything you corrected."
    ),
)
