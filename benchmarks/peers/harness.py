"""Measuring one peer: runs one after another, then many at once. Every answer is checked."""

import asyncio
import itertools
import json
import math
import os
import time
from collections.abc import Awaitable, Callable

import psutil
from processes import children, cpu_seconds, peak_rss_mb
from workload import expected, script

IN_FLIGHT = int(os.environ.get("IN_FLIGHT", 100))
LOAD_S = float(os.environ.get("LOAD_S", 10))  # then the runs in flight drain
SEQ_RUNS = int(os.environ.get("SEQ_RUNS", 100))
SEQ_MAX_S = float(os.environ.get("SEQ_MAX_S", 25))
RUN_TIMEOUT_S = float(os.environ.get("RUN_TIMEOUT_S", 90))


def _machine_busy() -> float:
    t = psutil.cpu_times()
    return t.user + t.nice + t.system + t.irq + t.softirq


def _calibration_ms() -> float:
    """CPU time of a fixed piece of Python work, to show how fast the machine is right now."""
    start = time.thread_time()
    for i in range(10_000):
        json.loads(json.dumps(script(i, [])))
    return round(1000 * (time.thread_time() - start), 1)


async def measure(
    name: str, run_one: Callable[[int], Awaitable[object]], warm_up_s: float = 0
) -> None:
    """Warm up, time sequential runs, then hold IN_FLIGHT runs; print one JSON line."""
    seeds = itertools.count(1)

    async def checked() -> float:
        seed, start = next(seeds), time.perf_counter()
        answer = await asyncio.wait_for(run_one(seed), RUN_TIMEOUT_S)
        if answer != expected(seed):
            raise AssertionError(f"run {seed}: {answer!r} != {expected(seed)!r}")
        return time.perf_counter() - start

    async def lane(until: float) -> int:
        runs = 0
        while time.monotonic() < until:
            await checked()
            runs += 1
        return runs

    async def load(seconds: float) -> int:
        until = time.monotonic() + seconds
        return sum(await asyncio.gather(*(lane(until) for _ in range(IN_FLIGHT))))

    await asyncio.gather(*(checked() for _ in range(10)))
    await load(warm_up_s)

    seq, deadline = [], time.monotonic() + SEQ_MAX_S
    while len(seq) < SEQ_RUNS and time.monotonic() < deadline:
        seq.append(await checked())
    seq.sort()

    calibration = _calibration_ms()
    cpu0, busy0, start = cpu_seconds(), _machine_busy(), time.monotonic()
    runs = await load(LOAD_S)
    wall, cpu1, busy = time.monotonic() - start, cpu_seconds(), _machine_busy() - busy0
    cpu = {role: cpu1[role] - cpu0[role] for role in cpu1}

    def pct(q: float) -> float | None:
        return round(1000 * seq[math.ceil(q * len(seq)) - 1], 1) if seq else None

    print(
        json.dumps(
            {
                "peer": name,
                "runs": runs,
                "wall_s": round(wall, 1),
                "runs_per_s": round(runs / wall, 1),
                "cpu_ms": round(1000 * sum(cpu.values()) / runs, 2),
                "cpu_ms_by_role": {r: round(1000 * c / runs, 2) for r, c in cpu.items()},
                "cores_used": round(sum(cpu.values()) / wall, 2),
                "cores_other_work": round((busy - sum(cpu.values())) / wall, 2),
                "seq_n": len(seq),
                "p50_ms": pct(0.5),
                "p99_ms": pct(0.99),
                "peak_rss_mb": {
                    r: peak_rss_mb(p) for r, p in {"driver": psutil.Process(), **children}.items()
                },
                "checked_runs": next(seeds) - 1,
                "calibration_ms": [calibration, _calibration_ms()],
            }
        ),
        flush=True,
    )
