"""Python numbers inside recipes.

A recipe with `takes_numbers` gets a special number (0, 0.5, 1, 2, 3, their negatives, an infinity,
NaN or a bool) as it is, and any other as a *free* one: a tensor of rank 0 on the CPU, which ops
take as they take a Python number. It may be an operand of any elementwise op, as in `x * number`.
Passing it for a Scalar, as in `alpha=number`, reads its value, and so does `if number > 1`.
"""

import math
from typing import Any, Literal, TypeAlias

import torch
from torch import Tensor

from torch_dipu import _C

Number: TypeAlias = Any  # A Python number, or a free one.


def is_on_cpu(value: object) -> bool:
    """True for a number of either kind, and for the CPU's tensor of rank 0 that ops also accept."""
    return not isinstance(value, Tensor) or value.is_cpu


def equals(number: Number, special: float) -> bool:
    return not isinstance(number, Tensor) and number == special


def peek(number: Number) -> Any:
    """The value in this call. One plan serves all numbers of its class, so a recipe may depend only
    on its type, its sign, whether it is whole or above 0.5 or 1, and which dtypes can hold it."""
    return getattr(number, "value_in_this_call", number)


def as_tensor(number: Number) -> Tensor:
    """A double, an int64 or a bool on the CPU, as the basic kernels take it."""
    if not isinstance(number, Tensor):
        return _C.number_tensor(number)
    if number.dtype == torch.bool:
        return number
    return number.to(torch.float64 if number.is_floating_point() else torch.int64)


def calculate(x: Number, sign: Literal["+", "-", "*", "/", "**"], y: Number) -> Number:
    """Arithmetic on numbers in float64. ATen's own would round to the default dtype."""
    return _C.calculate(as_tensor(x), sign, as_tensor(y))


def fits(number: Number, dtype: torch.dtype) -> bool:
    """Whether PyTorch would convert it to `dtype` without an error. False for a complex one."""
    value = peek(number)
    if isinstance(value, Tensor):
        return value.dtype == dtype
    if isinstance(value, complex):
        return False
    if dtype == torch.bool:
        return True
    if dtype.is_floating_point:
        return not math.isfinite(value) or abs(value) <= torch.finfo(dtype).max
    return torch.iinfo(dtype).min <= value <= torch.iinfo(dtype).max
