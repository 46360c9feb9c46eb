from typing import Any

from op_tools._base.call import Call, Proceed
from op_tools._base.printing import argument_rows, argument_table, say
from op_tools._base.trees import Args, Kwargs
from op_tools._engine.tool import Tool


class OpObserve(Tool):
    """Prints each call's arguments and results."""

    _name, _stem = "dump_op_args", "OP_OBSERVE"
    _waits_for_device = False

    def _forward(self, call: Call, proceed: Proceed, args: Args, kwargs: Kwargs) -> Any:
        rows = self._input_rows(call, args, kwargs)
        result = proceed(args, kwargs)
        if not self._options.quiet:
            rows += argument_rows(f"{call.op.name} outputs", (result,))
            say(call.heading("observe"), argument_table(rows))
        return result
