import contextlib
from typing import Any

import torch

from op_tools._base.call import Call, Proceed
from op_tools._base.devices import autocast_dtype
from op_tools._base.ops import Op
from op_tools._base.parsers import CastMap
from op_tools._base.printing import say, table
from op_tools._base.trees import Args, Kwargs, is_tensor, labelled, tensors_in
from op_tools._engine.result_dtypes import COMPLEX_OF, predicted_dtypes, restoring_dtypes
from op_tools._engine.stand_ins import StandIns, takes_stand_ins
from op_tools._engine.tool import Tool


def casts_for(tool: Tool, op: Op, args: Args, kwargs: Kwargs) -> CastMap:
    """The part of the op's cast map that changes this call's tensors."""
    present = {tensor.dtype for tensor in tensors_in((*args, *kwargs.values()))}
    casts = {o: n for o, n in tool._cast_map(op.word).items() if o in present and o != n}
    if not casts or op.fixes_dtype(args, kwargs):
        return {}
    # Ops that take real and complex tensors want them equally precise.
    for old, new in list(casts.items()):
        if COMPLEX_OF.get(old) in present and new in COMPLEX_OF:
            casts.setdefault(COMPLEX_OF[old], COMPLEX_OF[new])
    return casts


def casts_text(casts: CastMap) -> str:
    return ",".join(f"{source}->{target}" for source, target in casts.items())


class OpDtypeCast(Tool):
    """Runs each call on the device in other dtypes, and casts its results and writes back."""

    _name, _stem = "cast_dtype", "OP_DTYPE_CAST"
    _waits_for_device = False

    def _can_handle(self, op: Op, args: Args, kwargs: Kwargs) -> bool:
        return takes_stand_ins(op, args, kwargs) and not op.fixes_dtype(args, kwargs)

    def _forward(self, call: Call, proceed: Proceed, args: Args, kwargs: Kwargs) -> Any:
        casts = casts_for(self, call.op, args, kwargs)
        lowered = autocast_dtype(call.device)
        predicted = predicted_dtypes(call, args, kwargs) if casts or lowered else []
        precision: contextlib.AbstractContextManager[Any] = contextlib.nullcontext()
        if lowered in predicted and (target := self._cast_map(call.op.word).get(lowered)):
            # Autocast would run the op in the very dtype that the map replaces.
            casts[lowered] = target
            if target is torch.float64:
                casts[torch.float32] = target
            is_half = target in (torch.float16, torch.bfloat16)
            precision = torch.autocast(
                call.device.type, target if is_half else None, is_half, cache_enabled=False
            )
        if not casts:
            return proceed(args, kwargs)

        def convert(tensor: torch.Tensor) -> torch.Tensor:
            return tensor.to(casts[tensor.dtype]) if tensor.dtype in casts else tensor

        stand_ins = StandIns(call.op, args, kwargs, convert)
        with precision:
            cast_result = proceed(stand_ins.args, stand_ins.kwargs)
        restore = restoring_dtypes((args, kwargs), casts, cast_result, predicted)
        result = stand_ins.finish(cast_result, restore, proceed)
        if not self._options.quiet:
            changes = [
                *_changes(
                    "input", labelled(args, kwargs), labelled(stand_ins.args, stand_ins.kwargs)
                ),
                *_changes("output", labelled((cast_result,)), labelled((result,))),
            ]
            rows = [(call.op.name, *change, casts_text(casts)) for change in changes]
            say(call.heading("cast_dtype"), table(("name", "target", "action", "config"), rows))
        return result


def _changes(
    role: str, before: list[tuple[str, Any]], after: list[tuple[str, Any]]
) -> list[tuple[str, str]]:
    return [
        (f"{role}{label or '[0]'}", f"{old.dtype} -> {new.dtype}")
        for (label, old), (_, new) in zip(before, after, strict=False)
        if is_tensor(old) and old.dtype != new.dtype
    ]
