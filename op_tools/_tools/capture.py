import functools
from typing import Any

from op_tools._base.call import Call, Gradients, Proceed, products_of
from op_tools._base.ops import Op
from op_tools._base.trees import Args, Kwargs
from op_tools._capture.folder import CaptureFolder, circumstances, take_turn
from op_tools._engine.tool import Tool


class OpCapture(Tool):
    """Saves each call's arguments, results and gradients, for a rerun."""

    _name, _stem = "op_capture", "OP_CAPTURE"
    _follows_backward = True

    def _can_handle(self, op: Op, args: Args, kwargs: Kwargs) -> bool:
        return take_turn(self._name, op.name, self._options)

    def _forward(self, call: Call, proceed: Proceed, args: Args, kwargs: Kwargs) -> Any:
        folder = CaptureFolder(call, self._output_dir, self._options)
        # First, so that an op which crashes the process can be rerun.
        is_saved = folder.save("input", args, kwargs, **circumstances(call))
        result = proceed(args, kwargs)
        if is_saved:
            written = products_of(call.op, args, result) if result is None else []
            folder.save("output", (result,), written=written)
            call.listeners.append(functools.partial(self._backward, folder))
        return result

    def _backward(self, folder: CaptureFolder, call: Call, gradients: Gradients) -> None:
        self._count_backward(call)
        folder.save_gradients(gradients)
