"""Has Huawei's torch_npu judge dipu's reading of CANN. Both run cases/ over the stand-in.

An aclnn op is confirmed if torch_npu called it in a case whose results agreed with float64 on the
CPU. The run fails if dipu's results are wrong, or if it makes more aclnn calls than torch_npu. It
also fails on any other difference that reasons.py does not explain. A run of all cases checks that
each reason is needed, that 90% of the ops are confirmed, and that docs/ascend-ops.md marks them.
"""

import argparse
import pickle
import re
import sys
import tempfile
from contextlib import suppress

from tests.support.processes import ROOT, python
from tests.vendors.ascend import install, with_torch_npu
from tests.vendors.ascend.judge import marks
from tests.vendors.ascend.judge.case import SET_UPS, all_cases
from tests.vendors.ascend.judge.reasons import REASONS
from tests.vendors.ascend.judge.verdict import Verdict

LEAST_CONFIRMED = 0.9


def outcomes(device, set_up, names):
    settings = SET_UPS[set_up] | {"STAND_IN_DELAY_US": "0", "OMP_NUM_THREADS": "1"}
    if device == "npu":
        variables = with_torch_npu.variables(**settings, TASK_QUEUE_ENABLE="0")
    else:
        variables = install.variables(**settings)
    found = []
    with tempfile.NamedTemporaryFile() as file:
        worker = ["-m", f"{__package__}.worker", device, file.name, *names]
        process = python(*worker, check=False, fresh=True, cwd=ROOT, **variables)
        with suppress(EOFError):
            while True:
                found.append(pickle.load(file))
    if process.returncode != 0:
        place = [*names, "its exit"][len(found)]
        sys.exit(f"{process.stderr}\nOn {device}, {process.returncode} ended the run at {place}.")
    return found


def parse_arguments():
    parser = argparse.ArgumentParser(prog=f"python -m {__package__}", description=__doc__)
    parser.add_argument("--only", metavar="REGEX", help="run the cases whose names match")
    parser.add_argument("--verbose", action="store_true", help="list each case's calls")
    parser.add_argument("--mark", action="store_true", help="correct the marks in the op table")
    parser.add_argument(
        "--allow-recorded-calls",
        action="store_true",
        help="pass a case with more calls if reasons.py has their number and their reason",
    )
    arguments = parser.parse_args()
    if arguments.mark and arguments.only:
        parser.error("--mark needs all cases, so leave out --only")
    return arguments


def check_the_whole(verdict, corrects_marks):
    verdict.require_each_reason_used()
    confirmed, total = verdict.confirmed(), len(verdict.declared)
    print(f"torch_npu confirms {len(confirmed)} of {total} ops ({len(confirmed) / total:.1%}).")
    print("Only through the in-place twin:", *sorted(confirmed - verdict.called) or ["none"])
    print("Not confirmed:", *sorted(verdict.declared - confirmed) or ["none"])
    if len(confirmed) < LEAST_CONFIRMED * total:
        verdict.problems.append(f"Fewer than {LEAST_CONFIRMED:.0%} of the ops are confirmed.")
    page = marks.PAGE.read_text()
    if corrects_marks:
        marks.PAGE.write_text(marks.marked(page, confirmed, total))
    elif marks.marked(page, confirmed, total) != page:
        verdict.problems.append("The marks in docs/ascend-ops.md are wrong. --mark corrects them.")


def main():
    arguments = parse_arguments()
    cases = [each for each in all_cases().values() if re.search(arguments.only or "", each.name)]
    if not cases:
        return "No case has such a name."
    verdict = Verdict(set(with_torch_npu.declared_ops()), REASONS, arguments.verbose)
    for set_up in SET_UPS:
        if chosen := [each for each in cases if each.set_up == set_up]:
            sides = [outcomes(x, set_up, [each.name for each in chosen]) for x in ("cuda", "npu")]
            for case, ours, theirs in zip(chosen, *sides, strict=True):
                verdict.add(case, case.on_cpu(case.prepare("cpu")()), ours, theirs)
    if not arguments.only:
        check_the_whole(verdict, arguments.mark)
    ours, theirs = verdict.calls
    print(f"In {len(cases)} cases, dipu makes {ours} aclnn calls and torch_npu {theirs}.")
    print(f"dipu makes more calls in {len(verdict.excess)} of them.")
    if not arguments.allow_recorded_calls:
        verdict.require_no_excess()
    for problem in verdict.problems:
        print("FAIL", problem)
    return 1 if verdict.problems else 0


if __name__ == "__main__":
    sys.exit(main())
