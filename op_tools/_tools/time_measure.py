import functools
import os
from typing import Any

from op_tools._base.call import Call, Gradients, Proceed
from op_tools._base.cells import arguments_cell, text_cell
from op_tools._base.clock import clock_of
from op_tools._base.printing import argument_rows, argument_table, gradient_rows, say, table
from op_tools._base.settings import Settings
from op_tools._base.trees import Args, Kwargs
from op_tools._engine.backward import note_forward_time
from op_tools._engine.tool import Tallies, Tool
from op_tools._results.csv_log import CsvLog
from op_tools._results.process import csv_log

# The misspelling is part of the format.
COLUMNS = (
    "name",
    "forward_id",
    "forward_elasped",
    "backward_elasped",
    "unit",
    "input",
    "output",
    "grad_inputs",
    "grad_outputs",
)
_SHOWN = 5
LOG_NAME = os.path.join("op_time_measure_result", "op_elasped_info")


_name_cell = functools.lru_cache(maxsize=4096)(text_cell)


class _Row:
    """A call's one row. It is logged after the backward, or once the graph is gone without one."""

    __slots__ = ("_cells", "_is_shown", "_log", "_tallies")

    def __init__(self, cells: list[str], tallies: Tallies, log: CsvLog, is_shown: bool) -> None:
        self._cells, self._tallies, self._is_shown = cells, tallies, is_shown
        self._log = log
        log.hold(id(self), (cells, is_shown))

    def __del__(self) -> None:
        self._log.release(id(self))

    def add_backward(self, call: Call, gradients: Gradients) -> None:
        milliseconds = gradients.seconds * 1000
        for tally in self._tallies:
            tally.backward_calls += 1
            tally.backward_ms += milliseconds
        cells, time = self._cells, f"{milliseconds:.8f}"
        if cells[3] == "-":  # The row is of the first pass.
            cells[3] = time
            cells[7:] = arguments_cell(gradients.inputs), arguments_cell(gradients.outputs)
            self._log.release(id(self))
        if self._is_shown:
            rows = gradient_rows(call.op.name, gradients.outputs, gradients.inputs)
            timing = table(COLUMNS[:_SHOWN], [[*cells[:3], time, "ms"]])
            say(call.heading(OpTimeMeasure._name, " backward"), argument_table(rows), timing)


class OpTimeMeasure(Tool):
    """Times each call and its backward, between synchronisations of the current stream."""

    _name, _stem = "measure_op_time", "OP_TIME_MEASURE"
    _follows_backward = True

    def _adopt(self, settings: Settings) -> None:
        super()._adopt(settings)
        self._log = csv_log(os.path.join(self._output_dir, LOG_NAME), COLUMNS, _SHOWN)

    def _forward(self, call: Call, proceed: Proceed, args: Args, kwargs: Kwargs) -> Any:
        name, is_shown = call.op.name, not self._options.quiet
        rows = self._input_rows(call, args, kwargs) if is_shown else []
        inputs = arguments_cell(args, kwargs)
        clock = call.clock = clock_of(call.device)

        start = clock.now()
        result = proceed(args, kwargs)
        seconds = max(clock.now() - start - clock.cost, 0.0)

        note_forward_time(seconds)
        milliseconds, tallies = seconds * 1000, self._tallies(call.op)
        for tally in tallies:
            tally.forward_ms += milliseconds
        time, outputs = f"{milliseconds:.8f}", arguments_cell((result,))
        cells = [_name_cell(name), str(call.id), time, "-", "ms", inputs, outputs, "-", "-"]
        if len(self._log.rows) > self._options.cache_size:
            self._log.flush()
        call.listeners.append(_Row(cells, tallies, self._log, is_shown).add_backward)
        if is_shown:
            rows += argument_rows(f"{name} outputs", (result,))
            timing = table(COLUMNS[:_SHOWN], [cells[:_SHOWN]])
            say(call.heading(self._name), argument_table(rows), timing)
        return result
