"""Rules that stand in for a model when no key is set. They know only what the tools return."""

import json
import re
from dataclasses import dataclass, replace

from toolbus.testing import Seen, SeenResult, call
from toolbus.wire.transcript import ModelCall

EXAMPLE = "Send a quote for Ada: 3 x green tea (TEA-01), 2 x blue mug (MUG-99)"


@dataclass(frozen=True)
class Item:
    quantity: int
    name: str
    sku: str


class _Results:
    def __init__(self, seen: Seen) -> None:
        self._results = seen.all_results

    def result(self, wanted: ModelCall) -> SeenResult | None:
        asked = (wanted.name, wanted.arguments)
        return next((each for each in self._results if (each.tool, each.arguments) == asked), None)

    def value(self, wanted: ModelCall) -> str | None:
        result = self.result(wanted)
        return result.content if result and result.status == "ok" else None

    def missing(self, wanted: list[ModelCall]) -> list[ModelCall]:
        return [each for each in wanted if self.result(each) is None]


def _stock(item: Item) -> ModelCall:
    return call("stock_level", sku=item.sku)


def _price(item: Item) -> ModelCall:
    return call("price_lookup", sku=item.sku)


def _search(item: Item) -> ModelCall:
    return call("stock_search", query=item.name)


def _lookups(items: list[Item]) -> list[ModelCall]:
    return [lookup(item) for item in items for lookup in (_stock, _price)]


def _corrected(item: Item, known: _Results) -> Item:
    matches = json.loads(known.value(_search(item)) or "[]")
    return replace(item, sku=matches[0]["sku"]) if matches else item


def clerk(seen: Seen) -> str | list[ModelCall]:
    found = re.findall(r"(\d{1,6}) ?x ([^(),]+?) \(([\w-]+)\)", seen.input)
    asked = [Item(int(quantity), name, sku) for quantity, name, sku in found]
    customer = re.search(r"for ([^:]+):", seen.input)
    if not asked or not customer:
        return f"I am only a few rules, and understand requests like this one: {EXAMPLE}"
    known = _Results(seen)
    unrecognised = [item for item in asked if known.value(_stock(item)) is None]
    items = [_corrected(item, known) for item in asked]
    return (
        known.missing(_lookups(asked))
        or known.missing([_search(item) for item in unrecognised])
        or known.missing(_lookups(items))
        or _quote(customer[1], asked, items, known, "send" in seen.input.lower())
    )


def _quote(
    customer: str, asked: list[Item], items: list[Item], known: _Results, sending: bool
) -> str | list[ModelCall]:
    lines, notes = [], []
    for given, item in zip(asked, items, strict=True):
        stock, price = known.value(_stock(item)), known.value(_price(item))
        if stock is None or price is None:
            notes.append(f"{item.name}: could not be looked up")
        elif int(stock) < item.quantity:
            notes.append(f"{item.name}: only {stock} in stock, so left out")
        else:
            unit_price = float(price.strip('"'))
            lines.append({"sku": item.sku, "quantity": item.quantity, "unit_price": unit_price})
            code = item.sku if item.sku == given.sku else f"{item.sku}, not {given.sku}"
            notes.append(f"{item.quantity} x {item.name} ({code}) at EUR {unit_price:.2f}")
    write = call("quote_write", customer=customer, lines=lines)
    if lines and known.missing([write]):
        return [write]
    if written := known.value(write):
        quote = json.loads(written)
        heading = f"Quote {quote['quote']} for {customer} comes to EUR {quote['total']}."
        send = call("quote_send", quote=quote["quote"], customer=customer)
        if sending and known.missing([send]):
            return [send]
        if sending and (sent := known.result(send)):
            heading += " It was sent." if sent.status == "ok" else f" Not sent: {sent.status}."
    else:
        heading = f"No quote was written for {customer}."
    return "\n".join([heading, *(f"- {note}" for note in notes)])
