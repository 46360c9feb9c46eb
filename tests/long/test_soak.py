"""SOAK_MINUTES, 20 by default, of tests/vendors/sim/soak.py."""

import json
import os
import subprocess
import sys

from tests.support.processes import ROOT, TIMEOUT_SECONDS

# How far the least figure of the last third of the rounds may lie above that of the middle third.
# The first warms up. Other figures are noisy: a thread that has been joined may still be ending.
GROWTH = {
    "pinned_bytes": 0,
    "heap_bytes": 64 << 10,
    "resident_bytes": 32 << 20,
    "threads": 0,
    "events": 8,
    "files": 0,
}
# What a thread keeps in glibc's cache would count as live.
NO_THREAD_CACHE = {"GLIBC_TUNABLES": "glibc.malloc.tcache_count=0"}


def test_results_stay_right_and_nothing_grows():
    seconds = 60 * float(os.environ.get("SOAK_MINUTES", 20))
    device = {"DIPU_VENDOR": "sim", "DIPU_DEVICE_COUNT": "2", "DIPU_DEVICE_MEMORY": "96MiB"}
    output = subprocess.check_output(
        [sys.executable, "-m", "tests.vendors.sim.soak", str(seconds)],
        cwd=ROOT,
        env=os.environ | device | NO_THREAD_CACHE | {"DIPU_ON_FALLBACK": "SILENT"},
        timeout=seconds + TIMEOUT_SECONDS,
    )
    outcomes, rounds = json.loads(output).values()
    print(f"{len(rounds)} rounds: {outcomes}")
    assert outcomes.keys() == {"right", "out of memory", "injected fault"}
    assert outcomes["right"] > sum(outcomes.values()) / 2
    assert {each["device_bytes"] for each in rounds} == {0}
    third = len(rounds) // 3
    for name, growth in GROWTH.items():
        middle, last = (
            min(each[name] for each in part)
            for part in (rounds[third : 2 * third], rounds[2 * third :])
        )
        print(f"{name}: {middle}, then {last}")
        assert last <= middle + growth, name
