"""What the tools have seen, in memory that does not grow with the number of calls."""

from dataclasses import dataclass

from op_tools._base.printing import table

_FINDINGS_KEPT = 1000
_OPS_SHOWN = 20


@dataclass(frozen=True)
class Finding:
    """A call whose results differ from the CPU's, or hold an infinity or a NaN."""

    tool: str
    op: str
    forward_id: int
    phase: str  # "forward" or "backward".
    location: str  # `file:line function: source` of the forward call.
    message: str
    severity: float  # For a mismatch, the largest error as a multiple of its tolerance.
    capture: str | None = None  # The folder that holds the call, if it was saved.

    def __str__(self) -> str:
        return (
            f"{self.tool}: {self.op} ({self.phase}, forward_id {self.forward_id}): "
            f"{self.message}\n  at {self.location}"
        )


class BadOpError(RuntimeError):
    """Raised at a finding, under `stop_on_finding`."""

    finding: Finding | None = None


@dataclass(slots=True)
class OpResult:
    """The totals of one op under one tool."""

    name: str
    location: str  # Of `worst` if there is one, and else of the first call.
    calls: int = 0
    backward_calls: int = 0
    unchecked: int = 0  # Passes for which autocompare had no reference.
    findings: int = 0
    worst: Finding | None = None
    forward_ms: float = 0.0
    backward_ms: float = 0.0

    @property
    def total_ms(self) -> float:
        return self.forward_ms + self.backward_ms


class Results:
    """One tool's results. `str` gives their summary."""

    def __init__(self, tool: str) -> None:
        self.tool = tool
        self.findings: list[Finding] = []  # The first thousand, in order.
        self._ops: dict[str, OpResult] = {}
        self._found: dict[str, int] = {}  # The order in which ops had their first finding.

    @property
    def ops(self) -> list[OpResult]:
        """Every op that was handled, worst first."""
        return sorted(self._ops.values(), key=self._rank)

    @property
    def calls(self) -> int:
        return sum(op.calls for op in self.ops)

    @property
    def finding_count(self) -> int:
        return sum(op.findings for op in self.ops)

    def _rank(self, op: OpResult) -> tuple[float, ...]:
        # Overflows have one severity, so the op that began it all comes first.
        if op.worst:
            return 0, -op.worst.severity, self._found[op.name]
        return 1, -op.total_ms, -op.calls

    def _add(self, finding: Finding) -> bool:
        """False if it is only counted."""
        op = self._ops[finding.op]
        op.findings += 1
        self._found.setdefault(op.name, len(self._found))
        if op.worst is None or finding.severity > op.worst.severity:
            op.worst, op.location = finding, finding.location
        if len(self.findings) < _FINDINGS_KEPT:
            self.findings.append(finding)
            return True
        return op.worst is finding

    def _clear(self) -> None:
        self.findings, self._ops, self._found = [], {}, {}

    def _headline(self) -> str:
        ops = self.ops
        if not ops:
            return (
                "no call was handled. Calls on CPU tensors need OP_TOOLS_INCLUDE_CPU=1, and a "
                "list or OP_TOOLS_STEPS may have left the others out"
            )
        text = f"{self.calls} calls of {len(ops)} ops"
        if self.tool == "measure_op_time":
            text += f", {sum(op.total_ms for op in ops):.3f} ms"
        elif self.tool in ("autocompare", "overflow_check"):
            text += f", findings: {self.finding_count}"
        if unchecked := [op.name for op in ops if op.unchecked]:
            text += f". Not always checked: {', '.join(unchecked)}"
        return text

    def __str__(self) -> str:
        ops = self.ops
        columns: tuple[str, ...]
        rows: list[tuple[object, ...]]
        if self.tool == "measure_op_time":
            columns = ("name", "calls", "forward_ms", "backward_ms", "share")
            total = sum(op.total_ms for op in ops) or 1
            rows = [
                (
                    op.name,
                    op.calls,
                    f"{op.forward_ms:.3f}",
                    f"{op.backward_ms:.3f}",
                    f"{op.total_ms / total:.1%}",
                )
                for op in ops
            ]
        elif self.tool in ("autocompare", "overflow_check"):
            columns = ("name", "findings", "calls", "phase", "what", "where")
            rows = [
                (op.name, op.findings, op.calls, op.worst.phase, op.worst.message, op.location)
                for op in ops
                if op.worst
            ]
        else:
            columns, rows = ("name", "calls"), [(op.name, op.calls) for op in ops]
        lines = [f"{self.tool}: {self._headline()}"]
        if rows:
            lines.append(table(columns, rows[:_OPS_SHOWN]))
        if len(rows) > _OPS_SHOWN:
            lines.append(f"... and {len(rows) - _OPS_SHOWN} more ops")
        return "\n".join(lines)
