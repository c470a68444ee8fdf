"""The warehouse: `toolbus executor executors/stock.py`."""

from toolbus.demo.stock import stock_level, stock_search

tools = [stock_level, stock_search]
