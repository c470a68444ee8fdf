"""That the benchmark still runs. How fast is not asked here."""

import json
import os
import subprocess
import sys

import pytest

from benchmarks.report import medians, summary
from tests.project.pages import ROOT

pytestmark = pytest.mark.slow


def test_the_harness_measures_and_checks_a_peer(tmp_path):
    brief = {"LOAD_S": "0.2", "SEQ_RUNS": "3", "IN_FLIGHT": "5", "XDG_CACHE_HOME": str(tmp_path)}
    command = [sys.executable, "-m", "benchmarks", "toolbus:embedded", "--rounds=1"]

    done = subprocess.run(command, cwd=ROOT, env=os.environ | brief, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    line = json.loads(done.stdout)
    assert (line["peer"], line["checked_runs"]) == ("toolbus-embedded", 13 + line["runs"])


def test_the_summary_takes_medians_and_says_which_goals_are_missed():
    def line(peer, rate, p50):
        return {"peer": peer, "runs_per_s": rate, "cpu_ms": 1, "p50_ms": p50}

    lines = [
        line("temporal-tuned", 10, 100),
        *(line("toolbus-kafka", n, 30) for n in (1, 250, 900)),
    ]

    *_, throughput, latency = summary(medians(lines))

    assert "25.00" in throughput and throughput.endswith("met)")
    assert "0.30" in latency and latency.endswith("MISSED)")
