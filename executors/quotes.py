"""The quote book: `toolbus executor executors/quotes.py`."""

from toolbus.demo import quotes

tools = [quotes.quote_write]
lifespan = quotes.lifespan
