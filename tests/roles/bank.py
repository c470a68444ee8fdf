"""An APP whose one tool needs approval, and notes each time that it runs."""

import os
from pathlib import Path

from toolbus import Agent, Context, tool
from toolbus.testing import ScriptedModel, call


@tool(effect="irreversible")
def transfer(memo: str, context: Context) -> str:
    with Path(os.environ["TEST_LEDGER"]).open("a") as ledger:
        print(context.call_id, file=ledger)
    return "Transferred."


model = ScriptedModel(lambda seen: call("transfer", memo=seen.input), "Done.")
teller = Agent("teller", model=model, tools=[transfer])
