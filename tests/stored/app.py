"""The APP that the stored fixtures were made with. Its tools and script must stay compatible."""

import asyncio

from toolbus import Agent, Limits, tool
from toolbus.providers import ProviderError
from toolbus.testing import ScriptedModel, call

CENTURY = 100 * 365 * 24 * 3600


def build(paid, *, recording=False):
    """While recording, the model fails once and the first payment never returns."""
    failures = [ProviderError("overloaded", "Busy.", retry=True)] if recording else []

    @tool(effect="read", queue_timeout=CENTURY)
    async def balance(account: str) -> dict:
        """An account's balance."""
        return {"account": account, "euros": 120}

    @tool(concurrency=1, queue_timeout=CENTURY, timeout=CENTURY)
    async def pay(payee: str) -> str:
        """Pay someone."""
        paid.append(payee)
        if recording:
            await asyncio.Event().wait()
        return f"Paid {payee}."

    @tool(effect="irreversible", queue_timeout=CENTURY)
    async def close_account(account: str) -> str:
        """Close an account."""
        return f"Closed {account}."

    def model(seen):
        if failures:
            raise failures.pop()
        if seen.input != "Settle up." or seen.turn:
            return " | ".join([*seen.inputs, *(result.status for result in seen.results)])
        return [
            call("balance", account="Zoë"),
            call("pay", payee="begun"),
            call("pay", payee="queued"),
            call("close_account", account="Zoë"),
            call("invented"),
        ]

    limits = Limits(duration=CENTURY, approval_wait=CENTURY, conversation_idle=CENTURY)
    tools = [balance, pay, close_account]
    return Agent("clerk", model=ScriptedModel(model), tools=tools, limits=limits), tools
