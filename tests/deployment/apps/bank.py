"""An APP whose one write needs approval, and leaves a line in the file that LEDGER names."""

import os
from pathlib import Path

from toolbus import Agent, tool
from toolbus.testing import ScriptedModel, call


@tool(effect="irreversible")
def pay(payee: str) -> str:
    with Path(os.environ["LEDGER"]).open("a") as ledger:
        ledger.write(f"{payee}\n")
    return "paid"


def reply(seen):
    if seen.input.startswith("Pay") and not seen.turn:
        return call("pay", payee=seen.input)
    return " ".join(seen.inputs)


bank = Agent("bank", model=ScriptedModel(reply), tools=[pay])
