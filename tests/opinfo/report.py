"""Count results, and hold them against the known differences."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field

FAILURES_SHOWN_PER_CASE = 2


@dataclass
class Result:
    """Of one case, which is named suite/op/dtype."""

    failures: list = field(default_factory=list)
    mispredictions: dict = field(default_factory=dict)  # Keyed as in "strides of add".
    comparisons: int = 0
    predictions: int = 0
    may_be_empty: bool = False  # The database does not promise that the CPU can run it.


@dataclass(frozen=True)
class Difference:
    """Every case whose name matches `cases` fails, and only with `symptom`. Both are regexes."""

    cases: str
    symptom: str
    reason: str
    is_rounding: bool = False  # Whether it shows depends on the processor.


class Report:
    def __init__(self, differences, fake_tensor_faults):
        self._differences = differences
        self._faults = fake_tensor_faults
        self._faults_seen = set()
        self._counts = defaultdict(Counter)
        self.problems = []

    def add(self, name, result):
        """Returns the problems that this case adds."""
        listed = [each for each in self._differences if re.fullmatch(each.cases, name)]
        unexplained = [
            failure
            for failure in result.failures
            if not any(re.search(each.symptom, failure) for each in listed)
        ]
        problems = [f"{name} {failure}" for failure in unexplained[:FAILURES_SHOWN_PER_CASE]]
        problems += [
            f"{name} is listed, but no longer fails: {each.reason}"
            for each in listed
            if not each.is_rounding
            and not any(re.search(each.symptom, failure) for failure in result.failures)
        ]
        problems += [
            f"{name} [FakeTensor] {text}"
            for fault, text in result.mispredictions.items()
            if fault not in self._faults
        ]
        self._faults_seen |= result.mispredictions.keys()
        self.problems += problems

        counts = self._counts[name.partition("/")[0]]
        if result.comparisons or result.failures:
            counts["cases"] += 1
            counts["fail" if problems else "listed" if result.failures else "agree"] += 1
        counts["comparisons"] += result.comparisons
        counts["predictions"] += result.predictions
        return problems

    def require_every_fault_seen(self):
        """For full runs only: a sample may well miss one."""
        unseen = sorted(self._faults.keys() - self._faults_seen)
        problems = [
            f"FakeTensor is listed as wrong about the {fault}, but agrees" for fault in unseen
        ]
        self.problems += problems
        return problems

    def table(self):
        columns = ("cases", "agree", "listed", "fail", "comparisons", "predictions")
        rows = {**self._counts, "total": sum(self._counts.values(), Counter())}
        lines = [f"{'suite':20}" + "".join(f"{column:>13}" for column in columns)]
        for suite, counts in rows.items():
            lines.append(f"{suite:20}" + "".join(f"{counts[column]:13}" for column in columns))
        return "\n".join(lines)
