"""Breaks a real deployment on loopback, and prints one JSON report for each scenario."""

import argparse
import asyncio
import json
import logging
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

from tests.chaos import embedded, faults, outages
from tests.support.environment import outside_settings
from toolbus.dev.broker import LocalKafka

SCENARIOS = ("faults", "outages", "sqlite")
GIVE_UP_SECONDS = 3600


async def run(scenario, folder, seed):
    async with asyncio.timeout(GIVE_UP_SECONDS):
        if scenario == "sqlite":
            kills = embedded.kill_and_restart(folder, kills=20, runs_each=50, seed=seed)
            return {"sqlite": await kills}
        with LocalKafka(folder / "kafka", nodes=3) as kafka:
            if scenario == "faults":
                return {"faults": await faults.full(kafka, folder, seed=seed)}
            victims = ("executor", "provider")
            reports = await asyncio.gather(*(outages.outage(kafka, folder, v) for v in victims))
            return {f"{victim} outage": each for victim, each in zip(victims, reports, strict=True)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="make chaos ARGS=", description=__doc__)
    parser.add_argument("--only", choices=SCENARIOS, action="append")
    parser.add_argument("--seed", type=int, default=1, help="decides the order of the faults")
    options = parser.parse_args()
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
    for name in outside_settings():
        del os.environ[name]

    passed = True
    for scenario in options.only or SCENARIOS:
        folder, began = Path(tempfile.mkdtemp(prefix=f"toolbus-{scenario}-")), time.monotonic()
        print(f"{scenario}: logs are in {folder}, and stay if it fails", file=sys.stderr)
        reports = asyncio.run(run(scenario, folder, options.seed))
        for name, report in reports.items():
            seconds = round(time.monotonic() - began)
            print(json.dumps({"scenario": name, "seconds": seconds, **report}), flush=True)
        if any(count for report in reports.values() for count in report["broken"].values()):
            passed = False
        else:
            shutil.rmtree(folder)
    sys.exit("A promise was broken." if not passed else 0)
