"""The Berkeley Function Calling Leaderboard's parallel cases, through the whole runtime."""

import asyncio
import json
from pathlib import Path

import pytest

from tests.support.vendors import Say
from toolbus import Agent, Runtime, Tool
from toolbus.wire.ids import portable_name

CASES = Path(__file__).parents[3] / "shared" / "data" / "bfcl" / "parallel.jsonl"

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not CASES.exists(), reason="../shared/data is absent"),
]


def batches(cases):
    """Cases that can share a catalog. One name can have different definitions."""
    found = []
    for case in cases:
        tools = {each["name"]: each for each in case["tools"]}
        fits = (b for b in found if all(b[0].get(name, t) == t for name, t in tools.items()))
        catalog, members = batch = next(fits, None) or ({}, [])
        if not members:
            found.append(batch)
        catalog |= tools
        members.append(case)
    return found


def canonical(calls):
    """Tells 1 from 1.0 and from true."""
    return sorted(json.dumps([each["name"], each["arguments"]], sort_keys=True) for each in calls)


async def test_each_valid_call_reaches_its_tool_unchanged_and_each_invalid_one_is_refused(server):
    cases = {case["id"]: case for case in map(json.loads, CASES.read_bytes().splitlines())}
    received, flagged = {id: [] for id in cases}, {}

    def respond(seen):
        case = cases[seen.user_texts[-1]]
        if seen.turn:
            flagged[case["id"]] = [result.is_error for result in seen.results]
            return Say("Done.")
        return Say(calls=[(portable_name(c["name"]), c["arguments"]) for c in case["calls"]])

    def serving(definition):
        async def handler(arguments, context):
            received[context.values["case"]].append(definition | {"arguments": arguments})

        return Tool(**definition, handler=handler, effect="read")

    server.respond = respond
    for catalog, members in batches(cases.values()):
        agents = [
            Agent(case["id"], model=server.model, tools=[each["name"] for each in case["tools"]])
            for case in members
        ]
        async with Runtime(agents, map(serving, catalog.values())) as client:
            runs = (client.run(a.name, a.name, context={"case": a.name}) for a in agents)
            assert {result.message for result in await asyncio.gather(*runs)} == {None}

    for id, case in cases.items():
        valid = [call for call, ok in zip(case["calls"], case["valid"], strict=True) if ok]
        assert canonical(received[id]) == canonical(valid), id
        assert flagged[id] == [not ok for ok in case["valid"]], id
    assert sum(map(sum, flagged.values())) > 0
