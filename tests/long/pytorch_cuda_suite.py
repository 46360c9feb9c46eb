"""Runs PyTorch's own test_cuda.py and test_cuda_multigpu.py, as an outside judge.

    python -m tests.long.pytorch_cuda_suite FOLDER [ARGUMENTS OF PYTEST]

FOLDER holds the two files, as `test` does in PyTorch's source. The vendor is the one that the
environment chooses. The run fails if a test fails for which pytorch_cuda_reasons.py has no reason.
A test that crashes or runs too long takes only its own process down.
"""

import collections
import fnmatch
import gc
import os
import resource
import signal
import sys
from pathlib import Path

import pytest

from tests.long.pytorch_cuda_reasons import FAILING, LEFT_OUT

FILES = ["test_cuda.py", "test_cuda_multigpu.py"]
CPU_SECONDS = 40  # For each test.
WALL_SECONDS = 300
MOST_BYTES = 10 << 30
VARIABLES = {
    "DIPU_AUTOLOAD": "1",  # The tests start Pythons of their own.
    "DIPU_DEVICE_COUNT": "2",
    "DIPU_DEVICE_MEMORY": "4GiB",
    "DIPU_ON_FALLBACK": "SILENT",
    "OMP_NUM_THREADS": "1",
}

_outcomes = {}


def _reason_in(reasons, test_id):
    name = test_id.partition("::")[2].replace("::", ".")
    for reason, patterns in reasons.items():
        if any(fnmatch.fnmatchcase(name, f"*{pattern}") for pattern in patterns.split()):
            return reason
    return None


def pytest_collect_file():
    """Files of 2.8 use a decorator without its brackets, which later releases refuse."""
    from torch.testing._internal import common_utils

    common_utils.serialTest = lambda given=True: given if callable(given) else lambda test: test


def pytest_collection_modifyitems(items):
    for item in items:
        if reason := _reason_in(LEFT_OUT, item.nodeid):
            item.add_marker(pytest.mark.skip(reason=reason))


def pytest_runtest_setup():
    """A failure's traceback holds tensors, which the next test would count."""
    if hasattr(sys, "last_value"):
        for name in ("last_value", "last_traceback", "last_exc"):
            vars(sys).pop(name, None)
        gc.collect()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)  # Its signal ends the process.
    try:
        return (yield)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        _undo_limits()


def _undo_limits():
    """Some tests leave these set, since PyTorch runs them in processes of their own."""
    import torch

    torch._C._accelerator_setAllocatorSettings("")
    for index in range(torch.cuda.device_count()):
        torch.cuda.set_per_process_memory_fraction(1.0, index)


def pytest_runtest_logreport(report):
    if _outcomes.get(report.nodeid) != "failed" and (report.when == "call" or not report.passed):
        is_left_out = _reason_in(LEFT_OUT, report.nodeid)
        _outcomes[report.nodeid] = "left out" if is_left_out else report.outcome


def summarize(outcomes):
    """Prints the counts and the reasons, and returns whether every failure has one."""
    for file in FILES:
        own = [outcome for test, outcome in outcomes.items() if test.startswith(f"{file}::")]
        counts = sorted(collections.Counter(own).items())
        print(f"{file}:", ", ".join(f"{count} {outcome}" for outcome, count in counts))
    failures = collections.defaultdict(list)
    for test, outcome in outcomes.items():
        if outcome == "failed":
            failures[_reason_in(FAILING, test)].append(test)
    unexplained = failures.pop(None, [])
    for reason, tests in failures.items():
        print(f"{len(tests):4}  {reason}")
    for test in unexplained:
        print("Failed with no reason:", test)
    return not unexplained


def main(folder, *arguments):
    folder = Path(folder).resolve()
    if missing := [file for file in FILES if not (folder / file).is_file()]:
        sys.exit(f"{folder} lacks {' and '.join(missing)}.")
    os.environ.update(VARIABLES | os.environ)
    if os.environ.get("DIPU_VENDOR") != "sim":  # Its idle addresses would count.
        resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    options = [f"--config-file={os.devnull}", f"--rootdir={folder}", "--noconftest", "-q"]
    options += ["-p", __spec__.name, "-p", "no:cacheprovider", "--tb=short", "-rN"]
    options += ["--numprocesses=1", "--max-worker-restart=100", "--disable-warnings"]
    options += [f"-ofaulthandler_timeout={WALL_SECONDS}", "-ofaulthandler_exit_on_timeout=true"]
    status = pytest.main([*options, *(str(folder / file) for file in FILES), *arguments])
    outcomes = sys.modules[__spec__.name]._outcomes  # pytest has imported this file by its name.
    has_run = status in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED) and outcomes
    return 0 if has_run and summarize(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if sys.argv[1:] else __doc__)
