"""The warehouse: `toolbus executor executors/stock.py`."""

from toolbus.demo import stock

tools = [stock.stock_level, stock.stock_search]
