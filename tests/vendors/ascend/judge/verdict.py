"""What the outcomes of the cases show."""

import re

from tests.vendors.ascend.judge import logs


def _names(launches):
    return " ".join(each["through"] or each["op"] for each in launches)


class Verdict:
    def __init__(self, declared, reasons, is_verbose=False):
        self.declared, self.reasons, self.is_verbose = declared, reasons, is_verbose
        self.problems, self.calls, self.used_reasons = [], [0, 0], set()
        self.called, self.called_in_place = set(), set()  # By torch_npu, with right results.
        self.excess = {}  # The two numbers of calls, for each case in which dipu's is the larger.

    def confirmed(self):
        return (self.called | self.called_in_place) & self.declared

    def add(self, case, expected, ours, theirs):
        """`ours` and `theirs` are what worker.py gives."""
        our_log, their_log = (logs.launches(x["log"], self.declared) for x in (ours, theirs))
        calls = f"dipu {len(our_log)} [{_names(our_log)}], "
        calls += f"torch_npu {len(their_log)} [{_names(their_log)}]"
        if self.is_verbose:
            print(f"{case.name}: {calls}")
        if fault := ours["error"] or case.disagreement(ours["results"], expected):
            self.problems.append(f"{case.name}: dipu is wrong: {fault}")
        for op in ours["fallbacks"]:
            self._explain(case, f"dipu falls back: {op}", "it makes no aclnn call for that")
        if theirs["error"]:
            self._explain(case, "torch_npu fails", theirs["error"])
        elif not ours["error"]:
            self.calls = [self.calls[0] + len(our_log), self.calls[1] + len(their_log)]
            differences = logs.differences(our_log, their_log)
            if len(our_log) > len(their_log):
                self.excess[case.name] = len(our_log), len(their_log)
                differences = {f"more calls: {len(our_log) - len(their_log)}": calls}
            for key, values in differences.items():
                self._explain(case, key, values)
        # An op that the stand-in does not model leaves its results unwritten.
        if not theirs["error"] and all("arguments" in each for each in their_log):
            self._judge_results(case, case.disagreement(theirs["results"], expected), their_log)

    def _judge_results(self, case, fault, their_log):
        if fault:
            self._explain(case, "torch_npu is wrong", fault)
            return
        for launch in their_log:
            if "is_other_code" not in launch:
                (self.called_in_place if launch["through"] else self.called).add(launch["op"])

    def _explain(self, case, key, values):
        fitting = {
            reason
            for reason in self.reasons
            if re.fullmatch(reason.cases, case.name) and re.fullmatch(reason.difference, key)
        }
        self.used_reasons |= fitting
        if not fitting:
            self.problems.append(f"{case.name}: no reason for '{key}': {values}")

    def require_no_excess(self):
        for name, (ours, theirs) in self.excess.items():
            self.problems.append(f"{name}: dipu makes {ours} calls, and torch_npu {theirs}")

    def require_each_reason_used(self):
        for reason in self.reasons:
            if reason not in self.used_reasons:
                self.problems.append(f"{reason.cases}: a stale reason for '{reason.difference}'")
