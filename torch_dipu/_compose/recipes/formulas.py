"""What the recipes of formulas share. It has no recipes itself."""

import functools
from collections.abc import Callable, Sequence, Set
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch._ops import OpOverload, OpOverloadPacket

from torch_dipu._compose.book import FLOATS, NARROW, REAL, recipe, require
from torch_dipu._compose.numbers import Number, as_tensor, fits, is_on_cpu, peek

_Function = TypeVar("_Function", bound=Callable[..., Any])
_INTEGER_OF_SIZE = {2: torch.int16, 4: torch.int32, 8: torch.int64}


def wide_dtype(dtype: torch.dtype) -> torch.dtype:
    return torch.float32 if dtype in NARROW else dtype


def wide(x: Tensor) -> Tensor:
    """`x` itself, unless it has 16 bits."""
    return x.to(wide_dtype(x.dtype))


def bits_of(x: Tensor) -> Tensor:
    """A view of floating values as signed integers."""
    return x.view(_INTEGER_OF_SIZE[x.itemsize])


def on_device(value: Number, dtype: torch.dtype, like: Tensor) -> Tensor:
    """A number or a tensor as a tensor of `dtype` beside `like`. It wraps if it does not fit."""
    if not is_on_cpu(value):
        return value.to(dtype)
    if isinstance(value, Tensor) or not fits(value, dtype):
        value = as_tensor(value).to(dtype)
    return like.new_empty((), dtype=dtype).fill_(value)


def require_fill_value(value: Number, dtype: torch.dtype) -> None:
    """PyTorch raises for a value that overflows. For a tensor, only a look at it could tell."""
    if not isinstance(peek(value), Tensor):
        require(fits(value, dtype))
        return
    require(value.dim() == 0)
    is_held = torch.promote_types(value.dtype, dtype) == dtype
    if not is_held and not fits(value.item(), dtype):
        raise OverflowError(f"{dtype} cannot hold the value")


def choose(condition: Tensor, x: Number, y: Number, out: Tensor | None = None) -> Tensor:
    """`where`, of which one choice may be a number of either kind."""
    dtype = (y if is_on_cpu(x) else x).dtype
    x, y = (on_device(each, dtype, condition) for each in (x, y))
    return torch.where(condition, x, y, out=out)


def polynomial(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    """There are two coefficients or more, and the constant one is first."""
    total = x * coefficients[-1]
    for coefficient in reversed(coefficients[1:-1]):
        (total.add_(coefficient) if coefficient else total).mul_(x)
    return total.add_(coefficients[0]) if coefficients[0] else total


def power_of_two(exponent: Tensor, dtype: torch.dtype) -> Tensor:
    """Exact, unlike a chip's `pow`. Each integer exponent must give a normal number of `dtype`."""
    bias, unit = (1023, 2**52) if dtype == torch.float64 else (127, 2**23)
    return (exponent.to(_INTEGER_OF_SIZE[dtype.itemsize]) + bias).mul_(unit).view(dtype)


def check_on_device(holds: Tensor) -> None:
    """Fails like a kernel's assertion on CUDA, which the host does not wait for."""
    torch._assert_async(holds.all())


def _compute(
    op: OpOverload,
    function: Callable[..., Any],
    dtypes: Set[torch.dtype],
    widens: bool,
    keeps_number: bool,
    *arguments: Any,
    out: Tensor,
) -> None:
    require(out.dtype in dtypes, "this dtype")
    dtype = wide_dtype(out.dtype) if widens else out.dtype
    operands = list(arguments)
    if out.dim() == 0:  # A kernel cannot tell that a number ranks below a tensor of rank 0.
        out = out.view(1)
    for place, (value, argument) in enumerate(zip(arguments, op._schema.arguments, strict=True)):
        require(not isinstance(value, complex), "a complex number")
        if value is None or "Tensor" not in str(argument.type):
            continue
        is_number = not isinstance(peek(value), Tensor)
        if not (keeps_number and place == 1 and is_number and fits(value, dtype)):
            operands[place] = on_device(value, dtype, out).expand(out.shape)
    result = out if dtype == out.dtype else torch.empty_like(out, dtype=dtype)
    function(*operands, out=result)
    if result is not out:
        out.copy_(result)


def formula(
    *ops: OpOverload | OpOverloadPacket,
    dtypes: Set[torch.dtype] = FLOATS,
    widens: bool = True,
    keeps_number: bool = False,
) -> Callable[[_Function], _Function]:
    """Adds the recipe of an elementwise op whose result has one of `dtypes`.

    The function gets `out=`, which may be an input, and so only its last op writes to that. Each
    tensor is on the device, with the sizes and the dtype of `out`. With `widens`, that is never a
    16-bit one. With `keeps_number`, a number in place of the second tensor stays a number.
    """

    def add(function: _Function) -> _Function:
        for op in ops:
            overload = op.default if isinstance(op, OpOverloadPacket) else op
            compute = functools.partial(_compute, overload, function, dtypes, widens, keeps_number)
            options = {"mixes": True, "widens": False, "fills": True, "takes_numbers": True}
            recipe(overload, dtypes=REAL, is_elementwise=True, **options)(compute)
        return function

    return add
