"""Which ops ran on the CPU instead of the device, and what that cost."""

import atexit
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from torch_dipu import _C


class FallbackCost(NamedTuple):
    calls: int
    bytes_moved: int  # Between the device and the CPU, in both directions.
    seconds: float


class FallbackReport(Mapping[str, FallbackCost]):
    """The cost of each op, such as "aten::add.Tensor", slowest first. Prints as a table."""

    def __init__(self) -> None:
        self._costs: dict[str, FallbackCost] = {}

    def _fill(self, costs: dict[str, tuple[int, int, float]]) -> None:
        named = ((op, FallbackCost(*cost)) for op, cost in costs.items())
        self._costs = dict(sorted(named, key=lambda item: -item[1].seconds))

    def __getitem__(self, op: str) -> FallbackCost:
        return self._costs[op]

    def __iter__(self) -> Iterator[str]:
        return iter(self._costs)

    def __len__(self) -> int:
        return len(self._costs)

    @property
    def total(self) -> FallbackCost:
        return FallbackCost(
            sum(cost.calls for cost in self.values()),
            sum(cost.bytes_moved for cost in self.values()),
            sum(cost.seconds for cost in self.values()),
        )

    def __repr__(self) -> str:
        if not self:
            return "No op fell back to the CPU."
        width = max(map(len, self))
        lines = [f"{'Op':{width}}  {'Calls':>9}  {'Moved':>11}  {'Seconds':>10}"]
        for op, (calls, moved, seconds) in [*self.items(), ("Total", self.total)]:
            lines.append(f"{op:{width}}  {calls:9}  {_C.format_bytes(moved):>11}  {seconds:10.4f}")
        return "\n".join(lines)


@contextmanager
def record_fallbacks() -> Iterator[FallbackReport]:
    """Counts the fallbacks of all threads. The report is filled when the block exits or raises."""
    report, counter = FallbackReport(), _C.FallbackCounter()
    counter.attach()
    try:
        yield report
    finally:
        counter.detach()
        report._fill(counter.costs())


def fallback_report() -> FallbackReport:
    """The fallbacks since the import, which DIPU_ON_FALLBACK=REPORT counts."""
    costs = _C.process_fallback_costs()
    if costs is None:
        raise RuntimeError(
            "Fallbacks are not being counted. Start the program with DIPU_ON_FALLBACK=REPORT, or "
            "put the code inside `with torch_dipu.record_fallbacks() as report:`."
        )
    report = FallbackReport()
    report._fill(costs)
    return report


def report_at_exit_if_asked() -> None:
    if _C.process_fallback_costs() is not None:
        atexit.register(_print_report)


def _print_report() -> None:
    # A forked child has its parent's counts, and a launcher or a DataLoader's worker has none.
    if _C.is_in_bad_fork() or not _C.has_used_a_device():
        return
    report = fallback_report()
    heading = "these ops fell back to the CPU.\n" if report else ""
    sys.stderr.write(f"dipu: {heading}{report}\n")
    _C.remove_fallback_file()
