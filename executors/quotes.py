"""The quote book: `toolbus executor executors/quotes.py`."""

from toolbus.demo import quotes

tools = [quotes.quote_write, quotes.quote_send]
lifespan = quotes.lifespan
