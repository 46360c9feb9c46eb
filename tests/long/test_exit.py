import contextlib
import os
import subprocess
import sys

from tests.support.processes import ROOT, python

RUNS = 100
SPIN = "import time; end = time.time() + 3600; any(each > end for each in iter(time.time, None))"


def test_script_that_ends_on_backward_exits_cleanly_on_a_busy_machine():
    script = ROOT / "tests" / "runtime" / "scenarios" / "end_on_backward.py"
    with contextlib.ExitStack() as load:
        for _ in os.sched_getaffinity(0):
            load.callback(load.enter_context(subprocess.Popen([sys.executable, "-c", SPIN])).kill)
        statuses = [python(script, check=False, fresh=True).returncode for _ in range(RUNS)]
    print(f"{statuses.count(0)} of {RUNS} runs exited cleanly")
    assert statuses == [0] * RUNS
