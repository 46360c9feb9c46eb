"""The dtypes in which autocompare runs a call on the CPU."""

from typing import Any, NamedTuple

import torch

from op_tools._base.call import Call
from op_tools._base.ops import Op, words
from op_tools._base.parsers import CastMap
from op_tools._base.trees import Args, Kwargs, tensors_in

HALVES = (torch.float16, torch.bfloat16)
REALS = (*HALVES, torch.float32)
TO_SINGLE: CastMap = dict.fromkeys(REALS, torch.float32) | {torch.complex32: torch.complex64}
TO_DOUBLE: CastMap = dict.fromkeys(REALS, torch.float64) | dict.fromkeys(
    (torch.complex32, torch.complex64), torch.complex128
)

# These only move values. Their gradients are sums, where an element is read several times.
_REPEATING = words(
    "__getitem__ broadcast_to embedding expand expand_as gather index_select take take_along_dim "
    "unfold"
)
_COPYING = words("clone cpu cuda view_copy")


class Precision(NamedTuple):
    """How a run on the CPU converts the call's tensors, and the dtypes that the call names."""

    casts: CastMap
    rounding: torch.dtype | None = None  # The device cast the inputs to this before it computed.


def precisions_for(
    call: Call,
    args: Args,
    kwargs: Kwargs,
    result: Any,
    autocast: torch.dtype | None,
    chosen: CastMap | None,
) -> list[Precision]:
    """To try in turn, until the CPU has a kernel. `chosen` is the user's cast map, if any."""
    op, results = call.op, tensors_in(result)
    if not op.is_foreign and _is_exact(call, args, kwargs, result, results):
        return [Precision({})]
    rounding = None
    if named := [value for value in (*args, *kwargs.values()) if type(value) is torch.dtype]:
        if op.is_foreign or chosen is not None:
            return [Precision({})]
        rounding = named[0] if named[0] in REALS else None
    elif autocast and any(tensor.dtype == autocast for tensor in results):
        # A norm takes float32 weights and statistics beside a 16-bit input.
        rounding = None if call.may_write or op.word.endswith("_norm") else autocast
    if chosen is None:
        return [Precision(casts, rounding) for casts in (TO_DOUBLE, TO_SINGLE, {})]
    if rounding:
        chosen = chosen | dict.fromkeys(REALS, chosen.get(rounding, torch.float32))
    return [Precision(chosen, rounding)]


def _is_exact(
    call: Call, args: Args, kwargs: Kwargs, result: Any, results: list[torch.Tensor]
) -> bool:
    """Whether wider dtypes would gain nothing, or would change what the call means."""
    op = call.op
    if op.fixes_dtype((), {}) or op.word in _COPYING:
        return True
    if op.word in _REPEATING and not any(tensor.requires_grad for tensor in results):
        return not renormalizes(op, kwargs)
    if op.only_views(args):
        return op.word == "__getitem__" or op.word not in _REPEATING
    # `x == 0.1` compares in the dtype of `x`, and a rank's threshold depends on it.
    return result is not None and not any(
        tensor.is_floating_point() or tensor.is_complex() for tensor in results
    )


def renormalizes(op: Op, kwargs: Kwargs) -> bool:
    """Whether this is a lookup that writes to its table."""
    return op.word.startswith("embedding") and kwargs.get("max_norm") is not None


def coarser(dtype: torch.dtype, rounding: torch.dtype | None) -> torch.dtype:
    """The precision of a gradient that was computed in `rounding`, and then cast to `dtype`."""
    return rounding if rounding and rounding in HALVES and dtype == torch.float32 else dtype
