import asyncio
from decimal import Decimal

import pytest

from tests.cli.checks import parsed
from tests.cli.terminal import Terminal
from tests.support.processes import new_namespace, toolbus
from tests.support.vendors import AnthropicServer, ResponsesServer, Say
from toolbus import Agent, Runtime
from toolbus.dev.demo import clerk, products, shop
from toolbus.testing import ScriptedModel

pytestmark = pytest.mark.slow


def test_without_a_key_the_rules_recover_from_a_wrong_code(bus_url):
    done = toolbus("demo", "--json", "--bus", bus_url, "--namespace", new_namespace())

    result = parsed(done)
    assert "Model: built-in rules" in done.stderr
    assert [(call["tool"], call["status"]) for call in result["calls"]] == [
        ("stock_level", "ok"),
        ("price_lookup", "ok"),
        ("stock_level", "error"),
        ("price_lookup", "error"),
        ("stock_search", "ok"),
        ("stock_level", "ok"),
        ("price_lookup", "ok"),
        ("quote_write", "ok"),
        ("quote_send", "denied"),
    ]
    assert "quote_send needs approval, and is denied" in done.stderr
    assert "Not sent: denied" in result["output"]
    assert "comes to EUR 31.50" in result["output"]
    assert "MUG-07, not MUG-99" in result["output"]


async def test_at_a_terminal_the_quote_is_sent_once_it_is_approved():
    with Terminal("demo", columns=120) as terminal:
        await terminal.shows(r'(?s)"quote": "Q-0001".*Approve\? \[y/N\]')
        terminal.type("y\n")

        assert await terminal.exit_code() == 0
        assert "comes to EUR 31.50. It was sent." in terminal.screen


async def test_the_answer_follows_what_the_tools_return(monkeypatch):
    monkeypatch.setitem(products.PRODUCTS, "TEA-01", products.Product("tea", Decimal("1.11"), 3))
    monkeypatch.setitem(products.PRODUCTS, "MUG-07", products.Product("blue mug", Decimal(9), 1))
    agent = Agent("shop", model=ScriptedModel(clerk.clerk), tools=shop.tools)

    async with Runtime([agent], lifespan=shop.lifespan) as client:
        result = await client.run("shop", clerk.EXAMPLE.replace("Send a quote", "Quote"))

    assert result.output.splitlines() == [
        "Quote Q-0001 for Ada comes to EUR 3.33.",
        "- 3 x green tea (TEA-01) at EUR 1.11",
        "- blue mug: only 1 in stock, so left out",
    ]


@pytest.mark.parametrize("vendor", [AnthropicServer, ResponsesServer])
async def test_with_a_key_the_provider_answers(vendor):
    def respond(seen):
        if not seen.results:
            return Say(calls=[("stock_level", {"sku": "TEA-02"})])
        return Say(f"We have {seen.results[0].content}.")

    async with vendor(respond) as server:
        done = await asyncio.to_thread(toolbus, "demo", "Any black tea?", env=server.env)

    assert (done.returncode, done.stdout) == (0, "We have 64.\n"), done.stderr
    assert f"Model: {server.model.partition(':')[0]}:" in done.stderr
    assert (len(server.requests), server.rejected) == (2, [])
