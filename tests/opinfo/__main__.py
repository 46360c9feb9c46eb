"""Run PyTorch's op, module and optimizer databases on the device, against the CPU."""

import argparse
import random
import re
import sys
import time

from tests.opinfo.differences import DIFFERENCES, FAKE_TENSOR_FAULTS
from tests.opinfo.report import Report
from tests.opinfo.workers import run_cases

CASES_PER_PROGRESS_LINE = 250


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.opinfo", description=__doc__)
    parser.add_argument("--sample", type=int, metavar="N", help="run N cases, drawn at random")
    parser.add_argument("--seed", type=int, default=0, help="the seed of that draw")
    parser.add_argument("--only", metavar="REGEX", help="select by name, as in op/add/float32")
    parser.add_argument("--jobs", type=int, default=1, metavar="N", help="worker processes")
    arguments = parser.parse_args()
    if arguments.jobs < 1:
        parser.error("--jobs must be at least 1")
    return arguments


def main():
    arguments = parse_arguments()
    selected = []

    def select(names):
        names = [name for name in names if re.search(arguments.only or "", name)]
        if arguments.sample is not None and arguments.sample < len(names):
            names = sorted(random.Random(arguments.seed).sample(names, arguments.sample))
        selected.extend(names)
        return names

    report = Report(DIFFERENCES, FAKE_TENSOR_FAULTS)
    start = time.monotonic()
    results = run_cases("tests.opinfo.catalog", select, arguments.jobs)
    for done, (name, result) in enumerate(results, start=1):
        for problem in report.add(name, result):
            print("FAIL", problem, flush=True)
        if done % CASES_PER_PROGRESS_LINE == 0:
            print(f"{done}/{len(selected)} {time.monotonic() - start:.0f} s {name}", flush=True)
    if not selected:
        return "No case is selected. Names look like op/add/float32 and module/nn.GRU/float64."
    if arguments.sample is None and arguments.only is None:
        for problem in report.require_every_fault_seen():
            print("FAIL", problem)
    print(report.table())
    return 1 if report.problems else 0


if __name__ == "__main__":
    sys.exit(main())
