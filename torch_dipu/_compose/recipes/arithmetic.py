"""Elementwise arithmetic that takes a few basic kernels."""

import math

import torch
from torch import Tensor

from torch_dipu._compose.book import FLOATS, INTEGERS, NUMBERS, REAL, recipe, require
from torch_dipu._compose.decompositions import take_from_pytorch
from torch_dipu._compose.numbers import Number, as_tensor, calculate, equals, fits, is_on_cpu, peek
from torch_dipu._compose.recipes.formulas import (
    bits_of,
    choose,
    formula,
    on_device,
    power_of_two,
    wide,
)

aten = torch.ops.aten

take_from_pytorch(aten.rsub.Tensor, dtypes=NUMBERS, mixes=True, is_modelled=False)


@formula(aten.reciprocal, widens=False)
def _reciprocal(x: Tensor, *, out: Tensor) -> None:
    torch.div(x.new_ones(()), x, out=out)


@formula(aten.rsqrt)
def _rsqrt(x: Tensor, *, out: Tensor) -> None:
    torch.reciprocal(x.sqrt(), out=out)


@formula(aten.pow.Tensor_Scalar, dtypes=REAL)
def _power(x: Tensor, exponent: Number, *, out: Tensor) -> None:
    require(fits(exponent, x.dtype))
    if equals(exponent, 0):
        out.fill_(1)
    elif equals(exponent, 1):
        out.copy_(x)
    elif equals(exponent, 2) or equals(exponent, 3):
        torch.mul(x if exponent == 2 else x * x, x, out=out)
    elif equals(exponent, 0.5) or equals(exponent, -0.5):
        (torch.sqrt if exponent > 0 else torch.rsqrt)(x, out=out)
    elif equals(exponent, -1) or equals(exponent, -2):
        torch.reciprocal(x if exponent == -1 else x * x, out=out)
    else:
        torch.pow(x, as_tensor(exponent), out=out)


@formula(aten.pow.Scalar, dtypes=NUMBERS)
def _power_of_number(base: Number, exponent: Tensor, *, out: Tensor) -> None:
    torch.pow(on_device(base, out.dtype, out), exponent, out=out)


def _is_against(remainder: Tensor, divisor: Number) -> Tensor:
    """Where a division towards zero has left a remainder whose sign is not the divisor's."""
    if is_on_cpu(divisor):
        return remainder > 0 if peek(divisor) < 0 else remainder < 0
    return torch.where(divisor < 0, remainder > 0, remainder < 0)


@formula(aten.remainder.Tensor, dtypes=NUMBERS, keeps_number=True)
def _remainder(x: Tensor, y: Number, *, out: Tensor) -> None:
    rest = torch.fmod(x, as_tensor(y) if is_on_cpu(y) else y)
    torch.where(_is_against(rest, y), rest + y, rest, out=out)


@formula(aten.remainder.Scalar_Tensor, dtypes=NUMBERS)
def _remainder_of_number(x: Number, y: Tensor, *, out: Tensor) -> None:
    torch.remainder(on_device(x, out.dtype, out), y, out=out)


@formula(aten.floor_divide, dtypes=INTEGERS, keeps_number=True)
def _floor_divide_integers(x: Tensor, y: Number, *, out: Tensor) -> None:
    quotient = torch.div(x, y, rounding_mode="trunc")
    torch.sub(quotient, _is_against(x - quotient * y, y).to(x.dtype), out=out)


@formula(aten.floor_divide, keeps_number=True)
def _floor_divide(x: Tensor, y: Number, *, out: Tensor) -> None:
    """The floor of the rounded quotient would be 1 too high where that was rounded up."""
    rest = torch.fmod(x, as_tensor(y) if is_on_cpu(y) else y)
    whole = (x - rest).div_(y).sub_(_is_against(rest, y).to(x.dtype)).round_()
    quotient = x / y
    if is_on_cpu(y):
        torch.copysign(quotient if equals(y, 0) else whole, quotient, out=out)
    else:
        torch.where(y == 0, quotient, whole.copysign_(quotient), out=out)


@formula(aten.div.Tensor_mode, dtypes=NUMBERS, keeps_number=True)
def _divide_and_round(x: Tensor, y: Number, mode: str | None, *, out: Tensor) -> None:
    if mode == "floor":
        torch.floor_divide(x, y, out=out)
    elif mode == "trunc":
        require(x.is_floating_point())
        torch.trunc(x / y, out=out)
    else:
        torch.div(x, y, out=out)


def _add_scaled(x: Tensor, term: Tensor, factor: Number, out: Tensor) -> None:
    """Overwrites `term`."""
    require(fits(factor, x.dtype) and (x.is_floating_point() or isinstance(peek(factor), int)))
    if equals(factor, -1):
        torch.sub(x, term, out=out)
    else:
        torch.add(x, term if equals(factor, 1) else term.mul_(factor), out=out)


@formula(aten.addcmul, dtypes=NUMBERS)
def _addcmul(x: Tensor, left: Tensor, right: Tensor, factor: Number, *, out: Tensor) -> None:
    _add_scaled(x, left * right, factor, out)


@formula(aten.addcdiv)
def _addcdiv(x: Tensor, above: Tensor, below: Tensor, factor: Number, *, out: Tensor) -> None:
    _add_scaled(x, above / below, factor, out)


@formula(aten.lerp.Scalar)
def _lerp_by_number(start: Tensor, end: Tensor, weight: Number, *, out: Tensor) -> None:
    """It sets out from the nearer end, which keeps both ends exact."""
    if abs(peek(weight)) < 0.5:
        _add_scaled(start, end - start, weight, out)
    else:
        torch.add(end, (end - start).mul_(calculate(weight, "-", 1)), out=out)


@formula(aten.lerp.Tensor)
def _lerp(start: Tensor, end: Tensor, weight: Tensor, *, out: Tensor) -> None:
    is_near_start = weight.abs() < 0.5
    way = (end - start).mul_(torch.where(is_near_start, weight, weight - 1))
    torch.add(torch.where(is_near_start, start, end), way, out=out)


@formula(aten._add_relu.Tensor, aten._add_relu.Scalar, dtypes=NUMBERS)
def _add_relu(x: Tensor, y: Number, alpha: Number, *, out: Tensor) -> None:
    torch.clamp_min(x + (y if equals(alpha, 1) else torch.mul(y, alpha)), 0, out=out)


@formula(aten.floor, aten.ceil, aten.trunc, aten.round, dtypes=INTEGERS)
def _round_integers(x: Tensor, *, out: Tensor) -> None:
    out.copy_(x)


@recipe(aten.round.decimals)
def _round_to_decimals(x: Tensor, decimals: int) -> Tensor:
    unit = 10.0 ** abs(decimals)
    return (x * unit).round_().div_(unit) if decimals >= 0 else (x / unit).round_().mul_(unit)


@formula(aten.frac, widens=False)
def _fraction(x: Tensor, *, out: Tensor) -> None:
    torch.sub(x, x.trunc(), out=out)


@formula(aten.sign, aten.sgn, dtypes=REAL, widens=False)
def _sign(x: Tensor, *, out: Tensor) -> None:
    if x.dtype == torch.bool:
        out.copy_(x)
    else:
        torch.sub((x > 0).to(x.dtype), (x < 0).to(x.dtype), out=out)


@formula(aten.angle, widens=False)
def _angle(x: Tensor, *, out: Tensor) -> None:
    torch.where(x.isnan(), x, (x < 0).to(x.dtype).mul_(math.pi), out=out)


@formula(aten.hypot)
def _hypot(x: Tensor, y: Tensor, *, out: Tensor) -> None:
    """Squares of the sides themselves might overflow or vanish."""
    x, y = x.abs(), y.abs()
    long, short = torch.maximum(x, y), torch.minimum(x, y)
    ratio = choose(long == 0, 0, short / long)
    length = ratio.mul_(ratio).add_(1).sqrt_().mul_(long)
    choose((x == math.inf) | (y == math.inf), math.inf, length, out)


@formula(aten.nextafter, widens=False)
def _next_after(x: Tensor, towards: Tensor, *, out: Tensor) -> None:
    bits = bits_of(x)
    moved = torch.where((x < towards) == (x > 0), bits + 1, bits - 1)
    least_towards = (bits_of(towards) & torch.iinfo(bits.dtype).min).add_(1)
    moved = torch.where(x == 0, least_towards, moved).view(x.dtype)
    moved = torch.where(x == towards, towards, moved)
    choose(x.isnan() | towards.isnan(), math.nan, moved, out)


def _times_power_of_two(x: Tensor, exponent: Tensor) -> Tensor:
    """In three steps, since the power may be out of range where the product is not."""
    most = 1022 if x.dtype == torch.float64 else 126
    rest = exponent.long()
    for _ in range(3):
        step = rest.clamp(-most, most)
        x, rest = x * power_of_two(step, x.dtype), rest - step
    return x


@recipe(aten.ldexp.Tensor, dtypes=REAL, mixes=True, is_modelled=False)
def _ldexp(x: Tensor, exponent: Tensor) -> Tensor:
    require(not is_on_cpu(x) and not is_on_cpu(exponent))
    if x.is_floating_point() and exponent.dtype in INTEGERS:
        return _times_power_of_two(wide(x), exponent).to(x.dtype)
    dtype = torch.result_type(x, exponent)
    dtype = dtype if dtype in FLOATS else torch.get_default_dtype()
    return (wide(x.to(dtype)) * torch.pow(2.0, wide(exponent.to(dtype)))).to(dtype)


@recipe(aten.frexp.Tensor)
def _frexp(x: Tensor) -> tuple[Tensor, Tensor]:
    digits, bias = (52, 1022) if x.dtype == torch.float64 else (23, 126)
    is_subnormal = x.abs() < torch.finfo(x.dtype).tiny
    bits = bits_of(torch.where(is_subnormal, x * 2.0**digits, x))
    field = bits & ((2 * bias + 3) << digits)
    mantissa = (bits - field).add_(bias << digits).view(x.dtype)
    exponent = field.to(x.dtype).mul_(2.0**-digits).sub_(bias)
    exponent = torch.where(is_subnormal, exponent - digits, exponent)
    is_usual = x.isfinite() & (x != 0)
    return torch.where(is_usual, mantissa, x), choose(is_usual, exponent, 0)


@formula(aten.__lshift__.Tensor, aten.__lshift__.Scalar, dtypes=INTEGERS, keeps_number=True)
def _shift_left(x: Tensor, count: Number, *, out: Tensor) -> None:
    torch.bitwise_left_shift(x, count, out=out)


@formula(aten.__rshift__.Tensor, aten.__rshift__.Scalar, dtypes=INTEGERS, keeps_number=True)
def _shift_right(x: Tensor, count: Number, *, out: Tensor) -> None:
    torch.bitwise_right_shift(x, count, out=out)


@recipe(aten.linalg_cross, dtypes=NUMBERS)
def _cross(x: Tensor, y: Tensor, dim: int) -> Tensor:
    require(x.dtype == y.dtype)
    a, b = x.unbind(dim), y.unbind(dim)
    return torch.stack([a[i] * b[j] - a[j] * b[i] for i, j in ((1, 2), (2, 0), (0, 1))], dim)
