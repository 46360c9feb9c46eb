"""Ops that test values or choose among them, and so round nothing."""

import functools
import math

import torch
from torch import Tensor

from torch_dipu._compose.book import FLOATS, NUMBERS, REAL, recipe, require
from torch_dipu._compose.decompositions import take_from_pytorch
from torch_dipu._compose.numbers import Number, as_tensor, fits, is_on_cpu, peek
from torch_dipu._compose.recipes.formulas import (
    bits_of,
    choose,
    formula,
    on_device,
    require_fill_value,
)

aten = torch.ops.aten
_test = functools.partial(recipe, dtypes=REAL, mixes=True, widens=False, fills=True)
_choice = functools.partial(formula, widens=False)

take_from_pytorch(aten.isposinf, aten.isneginf, dtypes=REAL, widens=False)


@_test(aten.logical_not)
def _not(x: Tensor, *, out: Tensor) -> None:
    torch.eq(x, False, out=out)


@_test(aten.logical_and)
def _and(x: Tensor, y: Tensor, *, out: Tensor) -> None:
    torch.bitwise_and(x.bool(), y.bool(), out=out)


@_test(aten.logical_or)
def _or(x: Tensor, y: Tensor, *, out: Tensor) -> None:
    torch.bitwise_or(x.bool(), y.bool(), out=out)


@_test(aten.logical_xor)
def _xor(x: Tensor, y: Tensor, *, out: Tensor) -> None:
    torch.ne(x.bool(), y.bool(), out=out)


@_test(aten.isnan)
def _is_nan(x: Tensor, *, out: Tensor) -> None:
    torch.ne(x, x, out=out)


@_test(aten.signbit)
def _has_sign_bit(x: Tensor, *, out: Tensor) -> None:
    torch.lt(bits_of(x) if x.is_floating_point() else x, 0, out=out)


def _bound(value: Number, x: Tensor) -> Tensor:
    if not is_on_cpu(value):
        return value
    require(
        x.dtype in NUMBERS
        and fits(value, torch.float32 if x.itemsize == 2 and x.dtype in FLOATS else x.dtype)
    )
    return as_tensor(value)


@_choice(aten.clamp_min, aten.clamp_min.Tensor, dtypes=REAL)
def _clamp_min(x: Tensor, low: Number, *, out: Tensor) -> None:
    torch.maximum(x, _bound(low, x), out=out)


@_choice(aten.clamp_max, aten.clamp_max.Tensor, dtypes=REAL)
def _clamp_max(x: Tensor, high: Number, *, out: Tensor) -> None:
    torch.minimum(x, _bound(high, x), out=out)


@_choice(aten.clamp, aten.clamp.Tensor, dtypes=REAL)
def _clamp(x: Tensor, low: Number, high: Number, *, out: Tensor) -> None:
    if high is None:
        _clamp_min(x, low, out=out)
    else:
        require(low is None or x.dtype in NUMBERS)
        _clamp_max(x if low is None else torch.maximum(x, _bound(low, x)), high, out=out)


@_choice(aten.fmax, dtypes=REAL)
def _fmax(x: Tensor, y: Tensor, *, out: Tensor) -> None:
    torch.where((x >= y) | (y != y), x, y, out=out)


@_choice(aten.fmin, dtypes=REAL)
def _fmin(x: Tensor, y: Tensor, *, out: Tensor) -> None:
    torch.where((x <= y) | (y != y), x, y, out=out)


@_choice(aten.heaviside, dtypes=REAL)
def _heaviside(x: Tensor, at_zero: Tensor, *, out: Tensor) -> None:
    torch.where(x == 0, at_zero, (x > 0).to(x.dtype), out=out)


@_choice(aten.nan_to_num, dtypes=REAL)
def _nan_to_num(x: Tensor, nan: Number, above: Number, below: Number, *, out: Tensor) -> None:
    if not x.is_floating_point():
        out.copy_(x)
        return
    most = torch.finfo(x.dtype).max
    mended = choose(x.isnan(), 0 if nan is None else nan, x)
    if above is None and below is None and (nan is None or abs(peek(nan)) <= 1):
        torch.clamp(mended, -most, most, out=out)
    else:
        mended = choose(x == math.inf, most if above is None else above, mended)
        choose(x == -math.inf, -most if below is None else below, mended, out)


@recipe(
    aten.masked_fill_.Scalar, aten.masked_fill_.Tensor, dtypes=REAL, mixes=True, takes_numbers=True
)
def _masked_fill(x: Tensor, mask: Tensor, value: Number) -> None:
    require(mask.dtype == torch.bool and not x.is_cpu and not mask.is_cpu)
    require_fill_value(value, x.dtype)
    mask = mask.expand(x.shape)
    if x.numel() > 0:
        torch.where(mask, on_device(value, x.dtype, x), x, out=x)


@recipe(aten.equal, dtypes=REAL, mixes=True, is_modelled=False)
def _equal(x: Tensor, y: Tensor) -> bool:
    require(x.device == y.device)
    return x.shape == y.shape and (x.numel() == 0 or bool((x == y).all()))


@recipe(aten._assert_async, aten._assert_async.msg, dtypes=REAL, is_modelled=False)
def _assert_async(x: Tensor, _message: str = "") -> tuple[()]:
    """An index out of range is the one way in which the basic kernels fail."""
    require(x.numel() == 1)
    table = x.new_zeros(2, dtype=torch.int32)[:1]  # A vendor that checks no index reads the spare.
    table.gather(0, (x == 0).long().view(1))
    return ()
