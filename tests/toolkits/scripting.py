"""An APP whose model runs the user's message as a script."""

import os
from pathlib import Path

from toolbus import Agent, tool
from toolbus.testing import ScriptedModel, call


@tool(approval=lambda arguments: arguments["number"] == 25)
def ledger_add(number: int) -> int:
    with Path(os.environ["TEST_LEDGER"]).open("a") as ledger:
        print(number, file=ledger)
    return number + 1


model = ScriptedModel(lambda s: call("run_code", code=s.input), lambda s: s.results[0].content)
agent = Agent("agent", model=model, tools=["ledger_*", "run_code"])
