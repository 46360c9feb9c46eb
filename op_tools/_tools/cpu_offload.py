import contextlib
import functools
import re
from typing import Any

import torch
from torch import Tensor

from op_tools._base.call import Call, Proceed
from op_tools._base.devices import CPU, autocast_dtype, named_device, naming_cpu
from op_tools._base.ops import Op
from op_tools._base.printing import argument_rows, argument_table, say, say_once
from op_tools._base.trees import Args, Kwargs, leaves, tensors_in
from op_tools._engine.result_dtypes import predicted_dtypes, restoring_dtypes
from op_tools._engine.stand_ins import StandIns, takes_stand_ins
from op_tools._engine.tool import Tool

_WIDER = {torch.float16: torch.float32, torch.bfloat16: torch.float32}
_LACKS_KERNEL = re.compile(r"not implemented|not support|unsupported|only support", re.IGNORECASE)


class OpFallback(Tool):
    """Runs each call on the CPU, and moves its results and writes back to the device."""

    _name, _stem = "fallback", "OP_FALLBACK"
    _moves_random_ops = False

    def _can_handle(self, op: Op, args: Args, kwargs: Kwargs) -> bool:
        if not takes_stand_ins(op, args, kwargs):
            return False
        if (device := named_device(args, kwargs)) and device.type in ("cpu", "meta"):
            return False
        if not op.draws(args, kwargs):
            return True
        # The CPU draws other numbers, so a random op moves only when it is asked for by name.
        is_named = self._settings.op_list("OP_FALLBACK_LIST").names(op)
        has_generator = any(isinstance(x, torch.Generator) for x in leaves((args, kwargs)))
        return (is_named or self._moves_random_ops) and not has_generator

    def _forward(self, call: Call, proceed: Proceed, args: Args, kwargs: Kwargs) -> Any:
        has_halves = any(tensor.dtype in _WIDER for tensor in tensors_in((args, kwargs)))
        # The CPU's autocast has other rules than the device's, and keeps fewer ops in float32.
        is_autocast = autocast_dtype(call.device) is not None
        predicted = predicted_dtypes(call, args, kwargs) if is_autocast else []
        casts = _WIDER if has_halves and set(predicted) == {torch.float32} else {}
        while True:
            stand_ins = StandIns(call.op, args, kwargs, functools.partial(_to_cpu, casts))
            cpu_args, cpu_kwargs = naming_cpu(stand_ins.args, stand_ins.kwargs)
            try:
                with _same_autocast(call.device):
                    cpu_result = proceed(cpu_args, cpu_kwargs)
                break
            except RuntimeError as error:
                cause = str(error).partition("\n")[0]
                if has_halves and not casts and _LACKS_KERNEL.search(cause):
                    casts = _WIDER
                    continue
                if call.op.is_foreign:
                    raise
            # Arguments that are simply wrong now raise the device's own error.
            result = proceed(args, kwargs)
            notice = f"op_tools: {call.op.name} stays on the device where the CPU cannot run it"
            say_once(f"{notice}: {cause}", topic=notice)
            return result

        device = named_device(args, kwargs) or call.device
        if casts and not predicted:
            predicted = predicted_dtypes(call, args, kwargs)
        narrow = restoring_dtypes((args, kwargs), casts, cpu_result, predicted)
        result = stand_ins.finish(cpu_result, lambda tensor: narrow(tensor).to(device), proceed)
        if not self._options.quiet:
            name = call.op.name
            rows = [
                *argument_rows(f"{name} input(device)", args, kwargs),
                *argument_rows(f"{name} input(cpu)", cpu_args, cpu_kwargs),
                *argument_rows(f"{name} output(device)", (result,)),
                *argument_rows(f"{name} output(cpu)", (cpu_result,)),
            ]
            say(call.heading("fallback"), argument_table(rows))
        return result


def _to_cpu(casts: dict[torch.dtype, torch.dtype], tensor: Tensor) -> Tensor:
    moved = tensor.to(CPU)
    return moved.to(casts[moved.dtype]) if moved.dtype in casts else moved


def _same_autocast(device: torch.device) -> contextlib.AbstractContextManager[Any]:
    if dtype := autocast_dtype(device):
        return torch.autocast("cpu", dtype=dtype, cache_enabled=torch.is_autocast_cache_enabled())
    return contextlib.nullcontext()
