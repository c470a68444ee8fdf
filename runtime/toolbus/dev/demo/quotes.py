"""The quote book's tools: a write, which runs at most once, and one that needs approval too."""

import os
import sqlite3
from collections.abc import AsyncIterator
from contextlib import closing
from decimal import Decimal
from typing import Annotated

from pydantic import BaseModel, Field

from toolbus import Context, ToolError, tool


class Line(BaseModel):
    sku: str = Field(description='Product code, such as "TEA-01".')
    quantity: int = Field(ge=1)
    unit_price: float = Field(gt=0, description="In euros, from price_lookup.")


async def lifespan() -> AsyncIterator[sqlite3.Connection]:
    with closing(sqlite3.connect(os.environ.get("SHOP_QUOTES_FILE", ":memory:"))) as book:
        book.execute("CREATE TABLE IF NOT EXISTS quotes (call TEXT UNIQUE, customer, total)")
        book.execute("CREATE TABLE IF NOT EXISTS outbox (call TEXT UNIQUE, quote, customer)")
        yield book


@tool(effect="write", timeout=5)
async def quote_write(
    customer: str, lines: Annotated[list[Line], Field(min_length=1)], context: Context
) -> dict[str, str]:
    """Record a quote, and return its number and total. Call once, after checking every line.

    Args:
        customer: Who the quote is for.
        lines: One for each product that is in stock.
    """
    total = f"{sum(Decimal(str(line.unit_price)) * line.quantity for line in lines):.2f}"
    with context.resources as book:
        row = book.execute(
            "INSERT INTO quotes VALUES (?, ?, ?)", [context.call_id, customer, total]
        )
    return {"quote": f"Q-{row.lastrowid:04}", "total": total}


@tool(effect="irreversible", timeout=5)
async def quote_send(quote: str, customer: str, context: Context) -> str:
    """Send a quote to its customer, and return a confirmation. Call once, after quote_write.

    Args:
        quote: Its number, such as "Q-0001".
        customer: Who it is for.
    """
    with context.resources as book:
        written = "SELECT 1 FROM quotes WHERE printf('Q-%04d', rowid) = ? AND customer = ?"
        if not book.execute(written, [quote, customer]).fetchone():
            raise ToolError(f"{customer} has no quote {quote}. Write one with quote_write.")
        book.execute("INSERT INTO outbox VALUES (?, ?, ?)", [context.call_id, quote, customer])
    return f"Sent {quote} to {customer}."
