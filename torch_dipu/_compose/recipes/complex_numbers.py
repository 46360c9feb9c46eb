"""The complex ops of rotary embeddings and state-space models, on real and imaginary parts."""

import functools
from collections.abc import Callable
from typing import Any, Literal

import torch
from torch import Tensor

from torch_dipu._compose import forms
from torch_dipu._compose.book import REAL, recipe, require
from torch_dipu._compose.numbers import Number, calculate, equals, is_on_cpu, peek

# For real calls, theirs must be added first.
from torch_dipu._compose.recipes import arithmetic, basic_elementwise, reductions  # noqa: F401
from torch_dipu._compose.recipes.formulas import choose, on_device

aten = torch.ops.aten
_COMPLEX = frozenset({torch.complex64, torch.complex128})
_Parts = tuple[Number, Number]  # A real value has None for its second part.


def _parts_of(value: Number, dtype: torch.dtype) -> _Parts:
    if isinstance(value, complex):
        return value.real, value.imag
    if not isinstance(peek(value), Tensor):
        return value, None
    require(not is_on_cpu(value))
    if not value.is_complex():
        return value.to(dtype.to_real()), None
    real, imaginary = torch.view_as_real(value.to(dtype)).unbind(-1)
    return real, imaginary


def _write(out: Tensor, real: Number, imaginary: Number) -> None:
    for target, part in zip(_parts_of(out, out.dtype), (real, imaginary), strict=True):
        if isinstance(peek(part), Tensor):
            target.copy_(on_device(part, target.dtype, target))
        else:
            target.fill_(0 if part is None else part)


def _compute(function: Callable[..., _Parts], count: int, *arguments: Any, out: Tensor) -> None:
    require(out.dtype in _COMPLEX, "a real call")
    operands = [_parts_of(each, out.dtype) for each in arguments[:count]]
    _write(out, *function(*operands, *arguments[count:]))


def _on_parts(op: Any, count: int) -> Callable[[Callable[..., _Parts]], Callable[..., _Parts]]:
    """Adds a function that maps the parts of the first `count` arguments to new ones."""

    def add(function: Callable[..., _Parts]) -> Callable[..., _Parts]:
        options = {"mixes": True, "widens": False, "fills": True, "takes_numbers": True}
        recipe(op, dtypes=REAL | _COMPLEX, **options)(functools.partial(_compute, function, count))
        return function

    return add


@_on_parts(aten.mul.Tensor, 2)
def _product(x: _Parts, y: _Parts) -> _Parts:
    (a, b), (c, d) = (y, x) if x[1] is None else (x, y)
    require(b is not None)
    return (a * c, b * c) if d is None else ((a * c).sub_(b * d), (a * d).add_(b * c))


@_on_parts(aten.div.Tensor, 2)
def _quotient(x: _Parts, y: _Parts) -> _Parts:
    (a, b), (c, d) = x, y
    if d is None:
        require(b is not None)
        return a / c, b / c
    require(not is_on_cpu(c))
    size = torch.maximum(c.abs(), d.abs())  # The squares of the parts themselves might overflow.
    is_zero = size == 0
    c, d = choose(is_zero, 1, c / size), choose(is_zero, 0, d / size)
    real, imaginary = _product(x, (c, -d))
    divisor = (c * c).add_(d * d)
    return real.div_(divisor).div_(size), imaginary.div_(divisor).div_(size)


def _combined(sign: Literal["+", "-"], x: _Parts, y: _Parts, alpha: Number) -> _Parts:
    require(not isinstance(alpha, complex))

    def combine(a: Number, b: Number) -> Number:
        if b is not None and not equals(alpha, 1):
            b = calculate(b, "*", alpha) if is_on_cpu(b) else b * alpha
        a, b = (0.0 if each is None else each for each in (a, b))
        if is_on_cpu(a) and is_on_cpu(b):
            return calculate(a, sign, b)
        return torch.add(a, b) if sign == "+" else torch.sub(a, b)

    return combine(x[0], y[0]), combine(x[1], y[1])


_on_parts(aten.add.Tensor, 2)(functools.partial(_combined, "+"))
_on_parts(aten.sub.Tensor, 2)(functools.partial(_combined, "-"))


@_on_parts(aten.neg, 1)
def _negative(x: _Parts) -> _Parts:
    return -x[0], -x[1]


def _from_polar(size: Tensor, angle: Tensor) -> _Parts:
    return size * angle.cos(), size * angle.sin()


@_on_parts(aten.exp, 1)
def _exponential(x: _Parts) -> _Parts:
    real, imaginary = _from_polar(x[0].exp(), x[1])
    return real, torch.where(x[1] == 0, x[1], imaginary)


def _construct(parts_from: Callable[..., _Parts], x: Tensor, y: Tensor, out: Tensor) -> None:
    """For the `out=` overloads, through which PyTorch leads the others."""
    require(out.dtype in _COMPLEX and x.dtype == y.dtype == out.dtype.to_real())
    require(not x.is_cpu and not y.is_cpu)
    real, imaginary = torch.broadcast_tensors(*parts_from(x, y))
    require(out.shape == real.shape or out.numel() == 0)
    require(not any(forms.may_overlap(out, each) for each in (x, y)))
    _write(out.resize_(real.shape), real, imaginary)


_constructor = functools.partial(recipe, dtypes={torch.float32, torch.float64} | _COMPLEX)
_constructor(aten.complex.out)(functools.partial(_construct, lambda x, y: (x, y)))
_constructor(aten.polar.out)(functools.partial(_construct, _from_polar))


@recipe(aten.conj_physical, dtypes=REAL | _COMPLEX, widens=False, is_modelled=False)
def _conjugate(x: Tensor) -> Tensor:
    result = x.clone()
    if x.is_complex():
        result.imag.neg_()
    return result


@recipe(aten.abs, dtypes=_COMPLEX)
def _magnitude(x: Tensor) -> Tensor:
    return torch.hypot(*_parts_of(x, x.dtype))


@recipe(aten.angle, dtypes=_COMPLEX)
def _angle(x: Tensor) -> Tensor:
    real, imaginary = _parts_of(x, x.dtype)
    return torch.atan2(imaginary, real)


@_on_parts(aten.sgn, 1)
def _direction(x: _Parts) -> _Parts:
    size = torch.hypot(*x)
    size = choose(size == 0, 1, size)
    return x[0] / size, x[1] / size


@recipe(aten.sum.dim_IntList, dtypes=_COMPLEX)
def _sum(x: Tensor, dims: list[int] | None, keeps_dims: bool, dtype: torch.dtype | None) -> Tensor:
    require(dtype in (None, x.dtype))
    if x.dim() == 0:
        return x
    dims = [dim % x.dim() for dim in dims or range(x.dim())]
    return torch.view_as_complex(torch.view_as_real(x).sum(dims, keeps_dims).contiguous())


@recipe(aten.fill_.Scalar, dtypes=_COMPLEX, takes_numbers=True)
def _fill(x: Tensor, value: Number) -> None:
    _write(x, *_parts_of(value, x.dtype))


@recipe(aten.zero_, dtypes=_COMPLEX)
def _zero(x: Tensor) -> None:
    torch.view_as_real(x).zero_()
