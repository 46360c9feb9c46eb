"""Second recipes for basic elementwise ops, from those that nearly every chip's library has."""

import functools
import math

import torch
from torch import Tensor

from torch_dipu._compose.book import INTEGERS, NARROW, REAL, recipe, require
from torch_dipu._compose.numbers import Number, equals, is_on_cpu

# Their recipes must be added first.
from torch_dipu._compose.recipes import arithmetic, basic_elementwise  # noqa: F401
from torch_dipu._compose.recipes.formulas import (
    bits_of,
    choose,
    formula,
    on_device,
    polynomial,
    power_of_two,
)

aten = torch.ops.aten
_exact = functools.partial(formula, widens=False)
_UP_TO_FLOAT32 = NARROW | {torch.float32}
# A float32 quotient that is shrunk by this is never too great, whatever was rounded on the way.
_SAFE_SHARE = 1 - 2.0**-21


@_exact(aten.ceil)
def _ceil(x: Tensor, *, out: Tensor) -> None:
    torch.neg(x.neg().floor_(), out=out)


@_exact(aten.trunc)
def _trunc(x: Tensor, *, out: Tensor) -> None:
    torch.where(x < 0, x.ceil(), x.floor(), out=out)


@formula(aten.round)
def _round(x: Tensor, *, out: Tensor) -> None:
    """From `all_whole` on, numbers have no fraction, so adding it rounds to the even neighbour."""
    size, all_whole = x.abs(), 1 / torch.finfo(x.dtype).eps
    rounded = torch.where(size < all_whole, (size + all_whole).sub_(all_whole), size)
    torch.copysign(rounded, x, out=out)


@_exact(aten.copysign.Tensor)
def _copysign(x: Tensor, y: Tensor, *, out: Tensor) -> None:
    size = x.abs()
    torch.where(y.signbit(), -size, size, out=out)


@_exact(aten.bitwise_xor.Tensor, dtypes=INTEGERS | {torch.bool})
def _xor(x: Tensor, y: Tensor, *, out: Tensor) -> None:
    torch.bitwise_and(x | y, ~(x & y), out=out)


@formula(aten.tan)
def _tan(x: Tensor, *, out: Tensor) -> None:
    torch.div(x.sin(), x.cos(), out=out)


@formula(aten.cosh)
def _cosh(x: Tensor, *, out: Tensor) -> None:
    root = x.abs().mul_(0.5).exp_()  # The exponential itself overflows before the result does.
    half = (root * 0.5).mul_(root)
    torch.add(half, torch.div(0.25, half), out=out)


@formula(aten.sinh)
def _sinh(x: Tensor, *, out: Tensor) -> None:
    torch.mul(x.tanh(), x.cosh(), out=out)


def _or_log_of_double(x: Tensor, for_small: Tensor) -> Tensor:
    """For a large `x`, whose square might overflow, both inverse functions come to this."""
    return torch.where(x > 2.0**30, x.log().add_(math.log(2)), for_small)


@formula(aten.asinh)
def _asinh(x: Tensor, *, out: Tensor) -> None:
    size, square = x.abs(), x * x
    small = square.div_((square + 1).sqrt_().add_(1)).add_(size).log1p_()
    torch.copysign(_or_log_of_double(size, small), x, out=out)


@formula(aten.acosh)
def _acosh(x: Tensor, *, out: Tensor) -> None:
    above = x - 1
    out.copy_(_or_log_of_double(x, above.sqrt().mul_((x + 1).sqrt_()).add_(above).log1p_()))


@formula(aten.atanh)
def _atanh(x: Tensor, *, out: Tensor) -> None:
    torch.mul(x.log1p().sub_(x.neg().log1p_()), 0.5, out=out)


@formula(aten.atan2)
def _atan2(y: Tensor, x: Tensor, *, out: Tensor) -> None:
    """Guesses the angle in the first octant. The tangent of the error is nearly the error."""
    rise, run = y.abs(), x.abs()
    long = torch.maximum(rise, run)
    slope = choose(long == 0, 0, choose(rise == run, 1, torch.minimum(rise, run).div_(long)))
    angle = slope / (slope * slope).mul_(0.28).add_(1)
    for _ in range(2 if x.dtype == torch.float64 else 1):
        sine, cosine = angle.sin(), angle.cos()
        angle += (slope * cosine).sub_(sine).div_(sine.mul_(slope).add_(cosine))
    angle = torch.where(rise > run, math.pi / 2 - angle, angle)
    torch.copysign(torch.where(x.signbit(), math.pi - angle, angle), y, out=out)


def _other_side(x: Tensor) -> Tensor:
    return (1 - x).mul_(x + 1).sqrt_()


@formula(aten.atan)
def _atan(x: Tensor, *, out: Tensor) -> None:
    torch.atan2(x, x.new_ones(()), out=out)


@formula(aten.asin)
def _asin(x: Tensor, *, out: Tensor) -> None:
    torch.atan2(x, _other_side(x), out=out)


@formula(aten.acos)
def _acos(x: Tensor, *, out: Tensor) -> None:
    torch.atan2(_other_side(x), x, out=out)


@formula(aten.lgamma, dtypes=_UP_TO_FLOAT32)
def _lgamma(x: Tensor, *, out: Tensor) -> None:
    """Stirling's series, after the recurrence for a small `x` and the reflection for a negative."""
    is_negative = x < 0
    z = torch.where(is_negative, 1 - x, x)
    is_small = z < 4
    skipped = choose(is_small, polynomial(z, [0, 6, 11, 6, 1]), 1)  # z (z + 1) (z + 2) (z + 3)
    far = torch.where(is_small, z + 4, z)
    series = polynomial(
        far.reciprocal(), [math.log(math.tau) / 2 - 0.5, 1 / 12, 0, -1 / 360, 0, 1 / 1260]
    )
    direct = (far - 0.5).mul_(far.log().sub_(1)).add_(series).sub_(skipped.log_())
    direct = choose((z == 1) | (z == 2), 0, direct)
    log_of_sine = (x - x.round()).mul_(math.pi).sin_().abs_().log_()
    reflected = (math.log(math.pi) - log_of_sine).sub_(direct)
    choose(x.isinf(), math.inf, torch.where(is_negative, reflected, direct), out)


@formula(aten.div.Tensor_mode, dtypes=INTEGERS, keeps_number=True)
def _divide_integers(x: Tensor, y: Number, mode: str | None, *, out: Tensor) -> None:
    """Long division, in which a float32 quotient gives 20 bits at a time."""
    require(mode == "trunc")
    # CANN cannot convert int32 to int8.
    dtype = torch.int64 if x.dtype in (torch.int64, torch.int8) else torch.int32
    x, y = x.to(dtype), on_device(y, dtype, x)
    divisor = y.float()
    raised = divisor / _SAFE_SHARE
    rest, found = x, []
    for _ in range(3 if dtype == torch.int64 else 1):
        digits = rest.float().div_(raised).to(dtype)
        rest = rest - digits * y
        found.append(digits)
    nearest = rest.float().div_(divisor).add_(0.5).floor_().to(dtype)
    is_too_far = (rest - nearest * y).float().mul_(x.float()) < 0
    nearest = functools.reduce(Tensor.add_, found, nearest)
    out.copy_(torch.where(is_too_far, nearest - nearest.clamp(-1, 1), nearest))


@formula(aten.fmod.Tensor, dtypes=INTEGERS, keeps_number=True)
def _fmod_of_integers(x: Tensor, y: Number, *, out: Tensor) -> None:
    torch.sub(x, torch.div(x, y, rounding_mode="trunc").mul_(y), out=out)


@recipe(aten.fmod.Tensor, fills=True)
def _fmod_by_power_of_two(x: Tensor, y: Number, *, out: Tensor) -> None:
    """Only such a divisor leaves a quotient that is not rounded."""
    require(not is_on_cpu(x) and not isinstance(y, Tensor) and abs(math.frexp(y)[0]) == 0.5)
    most = abs(y) * 2 / torch.finfo(x.dtype).eps  # All numbers from here on are multiples.
    require(2.0**-64 < most < 2.0**64)
    size = x.abs()
    whole = torch.where(size < most, (size / abs(y)).floor_().mul_(abs(y)), size)
    torch.copysign(size.sub_(whole), x, out=out)


def _halves_of(x: Tensor) -> tuple[Tensor, Tensor]:
    """Two float32 values of 12 bits each, so that products of such halves are exact."""
    high = (bits_of(x) & -(2**12)).view(x.dtype)
    return high, x - high


@formula(aten.floor_divide, dtypes=_UP_TO_FLOAT32)
def _floor_divide(x: Tensor, y: Tensor, *, out: Tensor) -> None:
    """Dekker's exact product tells whether the quotient was rounded up to a whole number."""
    whole = (x / y).floor_()
    rest = x
    y_halves = _halves_of(y)
    for of_whole in _halves_of(whole):
        for of_y in y_halves:
            rest = rest - of_whole * of_y
    rest = torch.where(whole == 0, x, rest)  # The divisor may be infinite.
    is_too_high = torch.where(y < 0, rest > 0, rest < 0) & (whole.abs() <= 2**24)
    whole = torch.where(is_too_high, whole - 1, whole)
    choose(x.isinf() & (y != 0), math.nan, whole, out)


def _is_within_bits(count: Tensor) -> Tensor:
    return (count >= 0) & (count < 8 * count.itemsize)


def _int64_power_of_two(count: Tensor) -> Tensor:
    return power_of_two(count.clamp(0, 62), torch.float32).long()


@formula(aten.bitwise_left_shift.Tensor, dtypes=INTEGERS)
def _shift_left(x: Tensor, count: Tensor, *, out: Tensor) -> None:
    shifted = x * _int64_power_of_two(count).to(x.dtype)
    if x.dtype == torch.int64:
        shifted = torch.where(count == 63, shifted * 2, shifted)
    choose(_is_within_bits(count), shifted, 0, out)


@formula(aten.bitwise_right_shift.Tensor, dtypes=INTEGERS)
def _shift_right(x: Tensor, count: Tensor, *, out: Tensor) -> None:
    shifted = x.long() // _int64_power_of_two(count)
    keeps_bits = _is_within_bits(count) & (count < 63)
    out.copy_(torch.where(keeps_bits, shifted, (x < 0).long().neg_()))


@recipe(aten.pow.Tensor_Scalar, dtypes=REAL, fills=True)
def _power_by_squaring(x: Tensor, exponent: Number, *, out: Tensor) -> None:
    require(out.dtype in INTEGERS and exponent > 0)
    power = x = x.to(out.dtype)
    for bit in f"{exponent:b}"[1:]:
        power = power * power * x if bit == "1" else power * power
    out.copy_(power)


@formula(aten.pow.Scalar, dtypes=INTEGERS)
def _integer_power_of_two(base: Number, exponent: Tensor, *, out: Tensor) -> None:
    require(equals(base, 2))
    torch.bitwise_left_shift(exponent.new_ones(()), exponent, out=out)
