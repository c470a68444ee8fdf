"""Runs many simulated schedules, and prints the seed of the first that fails."""

import argparse
import json
import time
from collections import Counter
from multiprocessing import Pool

from tests.simulation.schedules import kill_at_every_step, run_seed
from tests.simulation.world import ROLES

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="make simulate ARGS=", description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=10_000, help="how many seeds")
    parser.add_argument("--jobs", type=int, help="processes; one for each core if not given")
    options = parser.parse_args()

    began, totals = time.monotonic(), Counter()
    with Pool(options.jobs) as pool:
        seeds = range(options.first, options.first + options.count)
        for counts in pool.imap_unordered(run_seed, seeds, chunksize=20):
            totals += counts + Counter(schedules=1)
        swept = pool.map(kill_at_every_step, ROLES) if options.count > 1 else []
    killed = dict(zip(ROLES, swept, strict=False))
    seconds = round(time.monotonic() - began)
    print(
        json.dumps(
            {**dict(sorted(totals.items())), "killed_at_every_step": killed, "seconds": seconds}
        )
    )
