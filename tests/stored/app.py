"""The APP that the stored fixtures were made with. Its tools and script must stay compatible."""

import asyncio

from toolbus import Agent, Context, Limits, Step, tool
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

    @tool(effect="read", queue_timeout=CENTURY)
    async def wind_up(context: Context) -> object:
        """Have another agent close the savings account."""
        if context.resumed:
            return f"{context.resumed.state} {context.resumed.results[0].content}"
        return Step([("closer", {"input": "Savings."})], state="Wound up:")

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
            call("wind_up"),
        ]

    limits = Limits(duration=CENTURY, approval_wait=CENTURY, conversation_idle=CENTURY)
    tools = [balance, pay, close_account, wind_up]
    closing = ScriptedModel(call("close_account", account="savings"), "Closed.")
    closer = Agent("closer", model=closing, tools=[close_account], limits=limits)
    return Agent("clerk", model=ScriptedModel(model), tools=[*tools, closer], limits=limits), tools
