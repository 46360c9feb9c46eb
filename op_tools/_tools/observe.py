import contextlib
import sys
from collections.abc import Iterator
from typing import Any

from op_tools._base.call import Call, Proceed
from op_tools._base.printing import argument_rows, argument_table, say
from op_tools._base.trees import Args, Kwargs
from op_tools._engine.tool import Tool


def _recording_routes() -> contextlib.AbstractContextManager[Any]:
    """Gives dipu's fallback report, or None on plain PyTorch."""
    return getattr(sys.modules.get("torch_dipu"), "record_fallbacks", contextlib.nullcontext)()


def _route_lines(report: Any) -> Iterator[str]:
    if report is None:
        return
    if report.composed:
        ops = (f"{op} (launches: {cost.launches})" for op, cost in report.composed.items())
        yield f"composed on the device: {', '.join(ops)}"
    if report:
        yield f"fell back to the CPU: {', '.join(report)}"


class OpObserve(Tool):
    """Prints each call's arguments and results, and which of its ops had no kernel."""

    _name, _stem = "dump_op_args", "OP_OBSERVE"
    _waits_for_device = False

    def _forward(self, call: Call, proceed: Proceed, args: Args, kwargs: Kwargs) -> Any:
        if self._options.quiet:
            return proceed(args, kwargs)
        rows = self._input_rows(call, args, kwargs)
        with _recording_routes() as report:
            result = proceed(args, kwargs)
        rows += argument_rows(f"{call.op.name} outputs", (result,))
        say(call.heading("observe"), argument_table(rows), *_route_lines(report))
        return result
