"""The APP that the stored fixtures were made with. Its tools and script must stay compatible."""

import asyncio

from toolbus import Agent, Compaction, Context, Limits, Step, tool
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
    clerk = Agent("clerk", model=ScriptedModel(model), tools=[*tools, closer], limits=limits)
    return [clerk, _auditor(balance, limits)], tools


def _auditor(balance, limits):
    """From format version 2 on. Its conversation has segments, summaries and stored reports."""

    def model(seen):
        if seen.input == "Audit." and seen.turn < 3:
            return call("balance", account=f"{seen.turn} {'0' * 9000}")
        return " | ".join([seen.inputs[0][-8:], seen.input])

    compaction = Compaction(above_tokens=6000, keep_turns=1, model=ScriptedModel("Audited."))
    options = {"tools": [balance], "limits": limits, "compaction": compaction}
    return Agent("auditor", model=ScriptedModel(model), **options)
