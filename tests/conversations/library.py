"""An APP whose conversations soon grow long. Each message names a page to read."""

import random

from tests.support.records import read_topic
from toolbus import Agent, tool
from toolbus.testing import ScriptedModel, call


def page_text(number, chars=6000):
    """It does not compress, and differs from every other page."""
    return f"page {number} {random.Random(number).randbytes(chars // 2).hex()} end of {number}"


@tool(effect="read")
async def read(number: int, chars: int = 6000) -> str:
    """Read a page."""
    return page_text(number, chars)


def reader(seen):
    if seen.turn:
        return f"Read {seen.input}."
    return call("read", number=int(seen.input))


def said(entries):
    """Each entry in short: a text, the calls' arguments, or the results' first words."""
    return [
        entry.text
        or [each.arguments for each in entry.calls]
        or [" ".join(each.content.split()[:2]) for each in entry.results]
        for entry in entries
    ]


def story(*numbers):
    """What `said` gives for one run for each of these pages."""
    return [
        part for n in numbers for part in (str(n), [{"number": n}], [f"page {n}"], f"Read {n}.")
    ]


async def live_blobs(bus):
    """What is left of both topics once they are compacted."""
    records = [*await read_topic(bus, "history"), *await read_topic(bus, "blobs")]
    return {key: value for key, value in {r.key: r.value for r in records}.items() if value}


librarian = Agent("librarian", model=ScriptedModel(reader), tools=[read], instructions="Read it.")
