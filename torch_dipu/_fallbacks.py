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


class ComposedCost(NamedTuple):
    calls: int
    launches: int  # Of the vendor's kernels, for all of those calls.

    @property
    def saving(self) -> int:
        """The launches that a kernel for the op would save."""
        return max(self.launches - self.calls, 0)


class FallbackReport(Mapping[str, FallbackCost]):
    """The cost of each op, such as "aten::add.Tensor", slowest first. Prints as a table.

    `composed` has the ops that stayed on the device as several others, by their `saving`.
    """

    def __init__(self) -> None:
        self._costs: dict[str, FallbackCost] = {}
        self.composed: dict[str, ComposedCost] = {}

    def _fill(self, counter: _C.FallbackCounter) -> None:
        composed = ((op, ComposedCost(*cost)) for op, cost in counter.composed().items())
        self.composed = dict(sorted(composed, key=lambda item: -item[1].saving))
        named = ((op, FallbackCost(*cost)) for op, cost in counter.costs().items())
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
        return "\n".join([self._fallback_table(), *self._composed_lines()])

    def _composed_lines(self) -> Iterator[str]:
        worthwhile = {op: cost for op, cost in self.composed.items() if cost.saving > 0}
        if not worthwhile:
            return
        width = max(map(len, worthwhile))
        yield "\nThese ops were composed on the device. A kernel for each would save launches."
        yield f"{'Op':{width}}  {'Calls':>9}  {'Launches':>11}  {'Saving':>10}"
        for op, cost in worthwhile.items():
            yield f"{op:{width}}  {cost.calls:9}  {cost.launches:11}  {cost.saving:10}"

    def _fallback_table(self) -> str:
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
        report._fill(counter)


def fallback_report() -> FallbackReport:
    """The fallbacks since the import, which DIPU_ON_FALLBACK=REPORT counts."""
    counter = _C.process_fallback_counter()
    if counter is None:
        raise RuntimeError(
            "Fallbacks are not being counted. Start the program with DIPU_ON_FALLBACK=REPORT, or "
            "put the code inside `with torch_dipu.record_fallbacks() as report:`."
        )
    report = FallbackReport()
    report._fill(counter)
    return report


def report_at_exit_if_asked() -> None:
    if _C.process_fallback_counter() is not None:
        atexit.register(_print_report)


def _print_report() -> None:
    # A forked child has its parent's counts, and a launcher or a DataLoader's worker has none.
    if _C.is_in_bad_fork() or not _C.has_used_a_device():
        return
    report = fallback_report()
    heading = "these ops fell back to the CPU.\n" if report else ""
    sys.stderr.write(f"dipu: {heading}{report}\n")
    _C.remove_fallback_file()
