"""A 90 s outage at 80% of capacity, with the load going on until the backlog has cleared."""

import asyncio
import json
import signal
import time

from tests.chaos.faults import deployed
from tests.chaos.load import Load
from tests.chaos.witness import read_lines

OUTAGE_SECONDS = 90
PER_SECOND = 4
# What 20% of spare capacity needs for the backlog is 360 s.
GIVE_UP_SECONDS = 720
NORMAL_OPEN_RUNS = 12


def _through_the_tool(name):
    """Five calls at once, of a second each: five runs a second."""
    turns = [[["bottleneck", {"token": name, "seconds": 1.0}]]]
    return json.dumps({"name": name, "think": 0, "turns": turns})


def _through_the_model(name):
    """Ten model calls at once, of two seconds each: five runs a second."""
    return json.dumps({"name": name, "think": 2.0, "turns": []})


async def outage(kafka, folder, victim):
    async with deployed(kafka, folder / victim) as (fleet, client, witness):
        fleet.start("aggregator")
        fleet.start("executor")
        await fleet.start("model-worker", "--concurrency", 10).ready(120)
        order = _through_the_tool if victim == "executor" else _through_the_model
        load = Load(client, witness, PER_SECOND, order)
        load.start(victim)
        await asyncio.sleep(15)

        if victim == "executor":
            await fleet.replicas["executor"].pop().stop(signal.SIGKILL)
        witness.down = victim == "provider"
        await asyncio.sleep(OUTAGE_SECONDS)
        witness.down, backlog, back_at = False, len(load.open), time.monotonic()
        if victim == "executor":
            fleet.start("executor")

        while len(load.open) > NORMAL_OPEN_RUNS and time.monotonic() - back_at < GIVE_UP_SECONDS:
            await asyncio.sleep(1)
        cleared_in, cleared = time.monotonic() - back_at, len(load.open) <= NORMAL_OPEN_RUNS
        await load.finish()

        starts = read_lines(witness.folder / "starts")
        report = witness.verdict(load.accepted, load.outputs)
        wasted = witness.refused + report["model_calls_repeated"] + len(starts) - len(set(starts))
        report["broken"] |= {
            "backlog_did_not_clear": int(not cleared),
            # More wasted calls than runs came in meanwhile would be more load than usual.
            "retry_storm": int(wasted > OUTAGE_SECONDS * PER_SECOND),
        }
        return {
            "backlog": backlog,
            "cleared_in_s": round(cleared_in),
            "requests_to_the_failing_provider": witness.refused,
            "tool_calls_repeated": len(starts) - len(set(starts)),
        } | report
