"""Calls the kernels of dipu/basic_kernels.h, which has their contracts and codes.

Only the recipes of ops that are one such kernel use these. All others call those ATen ops, so that
a vendor's kernels for ATen ops serve as well.
"""

import contextlib
import enum
import math
from typing import Any

import torch
from torch import Tensor

from torch_dipu import _C
from torch_dipu._compose.book import NARROW
from torch_dipu._compose.numbers import Number, as_tensor, is_on_cpu

Unary = enum.IntEnum(
    "Unary",
    "NEG ABS NOT FLOOR CEIL TRUNC RINT SQRT EXP EXPM1 LOG LOG1P LOG2 SIN COS TAN ASIN ACOS ATAN "
    "SINH COSH TANH ASINH ACOSH ATANH ERF ERFC LGAMMA",
    start=0,
)
Binary = enum.IntEnum(
    "Binary",
    "ADD MUL MAX MIN SUB DIV FMOD POW ATAN2 COPYSIGN AND OR XOR SHIFT_LEFT SHIFT_RIGHT",
    start=0,
)
Compare = enum.IntEnum("Compare", "EQ NE LT LE GT GE", start=0)
REPLACE = -1


def _mended(value: Any, widens: bool) -> Any:
    if is_on_cpu(value):
        return value
    dtype = torch.float32 if widens and value.dtype in NARROW else value.dtype
    if dtype == value.dtype and value.is_contiguous():
        return value
    return value.new_empty(value.shape, dtype=dtype).copy_(value)


def _launch(name: str, *arguments: Any) -> None:
    """A call that the kernel declines is offered again with contiguous tensors, and then with
    float32 for 16 bits. The last argument is `out`."""
    kernel, out = getattr(torch.ops.dipu, name).default, arguments[-1]
    try:
        return kernel(*arguments)
    except NotImplementedError:
        if not _C.has_kernel_for(f"dipu::{name}"):
            raise
    dtypes = {each.dtype for each in arguments if not is_on_cpu(each)}
    for widens in (False, True) if dtypes & NARROW else (False,):
        given = list(arguments)
        if widens and name == "compare":  # Its number is rounded to the 16 bits first.
            given[2] = operand(given[2], given[1].dtype, out)
        given = [_mended(each, widens) for each in given]
        with contextlib.suppress(NotImplementedError):
            kernel(*given)
            break
    else:
        raise NotImplementedError(f"The vendor's kernel for dipu::{name} declines this call.")
    if given[-1] is not out:
        out.copy_(given[-1])


def copy(source: Tensor, out: Tensor) -> Tensor:
    if out.numel() > 0:
        torch.ops.dipu.copy(source.expand(out.shape), out)
    return out


def fill(value: Number, out: Tensor) -> Tensor:
    if out.numel() > 0:
        _launch("fill", as_tensor(value), out)
    return out


def operand(value: Tensor | Number, dtype: torch.dtype, out: Tensor) -> Tensor:
    """A tensor or a number as a tensor of `dtype` on the device, with the sizes of `out`."""
    if is_on_cpu(value):
        # Through a wide dtype, so that a number which does not fit wraps or overflows as in ATen.
        wide = torch.float32 if dtype.is_floating_point else torch.int64
        wide = dtype if dtype in (torch.float64, torch.bool) else wide
        value = fill(value, out.new_empty((), dtype=wide))
    return value.to(dtype).expand(out.shape)


def _second(value: Tensor | Number, dtype: torch.dtype, out: Tensor) -> Tensor:
    return as_tensor(value) if is_on_cpu(value) else operand(value, dtype, out)


def unary(code: int, x: Tensor, out: Tensor) -> Tensor:
    _launch("unary", code, operand(x, out.dtype, out), out)
    return out


def binary(code: int, x: Tensor | Number, y: Tensor | Number, out: Tensor) -> Tensor:
    if is_on_cpu(x) and code in (Binary.ADD, Binary.MUL, Binary.MAX, Binary.MIN):
        x, y = y, x
    if is_on_cpu(x) and out.itemsize == 2 and out.is_floating_point():  # The number stays float32.
        return out.copy_(binary(code, x, y, torch.empty_like(out, dtype=torch.float32)))
    _launch("binary", code, operand(x, out.dtype, out), _second(y, out.dtype, out), out)
    return out


def compare(
    code: int, x: Tensor | Number, y: Tensor | Number, dtype: torch.dtype, out: Tensor
) -> Tensor:
    _launch("compare", code, operand(x, dtype, out), _second(y, dtype, out), out)
    return out


def where(condition: Tensor, x: Tensor | Number, y: Tensor | Number, out: Tensor) -> Tensor:
    choices = [operand(each, out.dtype, out) for each in (x, y)]
    _launch("where", operand(condition, torch.bool, out), *choices, out)
    return out


def around(x: Tensor, first: int, last: int) -> Tensor:
    """`x` with rank 3, whose middle dimension has those from `first` to `last`."""
    sizes = x.shape[:first], x.shape[first : last + 1], x.shape[last + 1 :]
    return x.reshape([math.prod(each) for each in sizes])


def reduce(code: int, x: Tensor) -> Tensor:
    out = x.new_empty(x.shape[0], 1, x.shape[2])
    _launch("reduce", code, x, out)
    return out


def arg_reduce(code: int, x: Tensor) -> Tensor:
    out = x.new_empty(x.shape[0], 1, x.shape[2], dtype=torch.int64)
    _launch("arg_reduce", code, x, out)
    return out


def scan(code: int, x: Tensor) -> Tensor:
    out = x.new_empty(x.shape)
    _launch("scan", code, x, out)
    return out


def arg_sort(descending: bool, x: Tensor) -> Tensor:
    out = x.new_empty(x.shape, dtype=torch.int64)
    _launch("arg_sort", descending, x, out)
    return out


def _cut_to(index: Tensor, tensor: Tensor, but_along: int | None) -> Tensor:
    for dim, size in enumerate(index.shape):
        if dim != but_along:
            tensor = tensor.narrow(dim, 0, size)
    return tensor


def gather(table: Tensor, dim: int, index: Tensor) -> Tensor:
    """As in ATen, `table` may be larger than `index`. Both have a rank of 1 or more."""
    out = table.new_empty(index.shape)
    _launch("gather", _cut_to(index, table, dim), dim, index.long(), out)
    return out


def scatter(code: int, values: Tensor, dim: int, index: Tensor, out: Tensor) -> Tensor:
    if index.numel() > 0:
        values, table = _cut_to(index, values, None), _cut_to(index, out, dim)
        _launch("scatter", code, values, dim, index.long(), table)
    return out


def matmul(x: Tensor, y: Tensor) -> Tensor:
    out = x.new_empty(x.shape[0], x.shape[1], y.shape[2])
    if x.shape[2] == 0:
        return out.zero_()
    _launch("matmul", x, y, out)
    return out


def iota(out: Tensor) -> Tensor:
    _launch("iota", out)
    return out


def random_bits(count: int, like: Tensor, generator: torch.Generator | None) -> Tensor:
    out = like.new_empty(count, dtype=torch.int32)
    _launch("random_bits", generator, out)
    return out
