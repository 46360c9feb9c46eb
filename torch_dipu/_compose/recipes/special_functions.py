"""Logarithmic and special functions. Each series has as many terms as the dtype needs."""

import functools
import itertools
import math
import operator

import torch
from torch import Tensor

from torch_dipu._compose.book import REAL, recipe, require
from torch_dipu._compose.decompositions import take_from_pytorch
from torch_dipu._compose.numbers import Number, calculate, peek
from torch_dipu._compose.recipes.formulas import choose, formula, on_device, polynomial

aten = torch.ops.aten
_BERNOULLI = (
    1 / 6,
    -1 / 30,
    1 / 42,
    -1 / 30,
    5 / 66,
    -691 / 2730,
    7 / 6,
    -3617 / 510,
)  # Even ones.
_WINITZKI = 0.147  # The constant of his approximation of erf, which can be inverted.

take_from_pytorch(aten.sinc, aten.special_log_ndtr, dtypes=REAL, is_elementwise=True)


def _by_dtype(x: Tensor, for_float32: int, for_float64: int) -> int:
    return for_float64 if x.dtype == torch.float64 else for_float32


@formula(aten.exp2)
def _exp2(x: Tensor, *, out: Tensor) -> None:
    torch.pow(2, x, out=out)


@formula(aten.log10)
def _log10(x: Tensor, *, out: Tensor) -> None:
    """Programs count digits by it, so a power of ten gives a whole number."""
    rough = x.log().div_(math.log(10))
    whole = rough.round()
    torch.where(torch.pow(10, whole) == x, whole, rough, out=out)


def _log_of_sum(log_of_base: float, x: Tensor, y: Tensor, *, out: Tensor) -> None:
    gap = choose(x == y, 0, (x - y).abs_())  # Equal infinities have no difference.
    if log_of_base == 1:
        rise = gap.neg_().exp_().log1p_()
    else:
        rise = gap.mul_(-log_of_base).exp_().log1p_().div_(log_of_base)
    torch.add(torch.maximum(x, y), rise, out=out)


formula(aten.logaddexp)(functools.partial(_log_of_sum, 1))
formula(aten.logaddexp2)(functools.partial(_log_of_sum, math.log(2)))


@formula(aten.xlogy.Tensor)
def _x_log_y(x: Tensor, y: Tensor, *, out: Tensor) -> None:
    choose((x == 0) & (y == y), 0, y.log().mul_(x), out)


@formula(aten.special_xlog1py)
def _x_log1p_y(x: Tensor, y: Tensor, *, out: Tensor) -> None:
    choose((x == 0) & (y == y), 0, y.log1p().mul_(x), out)


@formula(aten.special_entr)
def _entropy(x: Tensor, *, out: Tensor) -> None:
    choose(x < 0, -math.inf, choose(x == 0, 0, x.log().mul_(x).neg_()), out)


@formula(aten.logit)
def _logit(x: Tensor, eps: Number, *, out: Tensor) -> None:
    if eps is not None and peek(eps) >= 0:
        x = choose(x < eps, eps, x.clamp_max(calculate(1, "-", eps)))
    torch.log(x / (1 - x), out=out)


@formula(aten.logit_backward)
def _logit_backward(gradient: Tensor, x: Tensor, eps: Number, *, out: Tensor) -> None:
    low, outside = (0, math.nan) if eps is None or peek(eps) < 0 else (eps, 0)
    is_outside = (x < low) | (x > calculate(1, "-", low))
    choose(is_outside, outside, gradient / (1 - x).mul_(x), out)


@formula(aten.special_spherical_bessel_j0)
def _spherical_bessel(x: Tensor, *, out: Tensor) -> None:
    choose(x == 0, 1, choose(x.isinf(), 0, x.sin().div_(x)), out)


def _inverse_erf(share: Tensor, rest: Tensor, steps: int) -> Tensor:
    """Halley's method. `share` is from 0 to 1, and `rest` is `1 - share` to all its digits."""
    is_small = share < 0.5
    depth = torch.where(is_small, (share * share).neg_().log1p_(), (share + 1).mul_(rest).log_())
    middle = (depth * 0.5).add_(2 / (math.pi * _WINITZKI))
    depth /= -_WINITZKI
    x = depth.div_((middle * middle).add_(depth).sqrt_().add_(middle)).sqrt_()
    for _ in range(steps):
        excess = torch.where(is_small, x.erf().sub_(share), rest - x.erfc())
        half = (x * x).mul_(0.5).exp_()  # Its square might overflow.
        step = excess.mul_(half).mul_(half).mul_(math.sqrt(math.pi) / 2)
        x -= step.div_((step * x).add_(1))
    return choose(rest == 0, math.inf, x)


@formula(aten.erfinv)
def _erfinv(y: Tensor, *, out: Tensor) -> None:
    share = y.abs()
    x = _inverse_erf(share, 1 - share, _by_dtype(y, 2, 3))
    torch.where(y < 0, -x, x, out=out)


@formula(aten.special_ndtri)
def _normal_quantile(share: Tensor, *, out: Tensor) -> None:
    rest = torch.minimum(share, 1 - share).mul_(2)
    x = _inverse_erf((share * 2).sub_(1).abs_(), rest, _by_dtype(share, 3, 5)).mul_(math.sqrt(2))
    torch.where(share < 0.5, -x, x, out=out)


@formula(aten.special_erfcx)
def _scaled_erfc(x: Tensor, *, out: Tensor) -> None:
    fraction = x  # Laplace's continued one.
    for level in range(_by_dtype(x, 10, 40), 0, -1):
        fraction = torch.div(level / 2, fraction).add_(x)
    far = torch.div(1 / math.sqrt(math.pi), fraction)
    torch.where(x > 3, far, (x * x).exp_().mul_(x.erfc()), out=out)


def _polygamma_of_positive(order: int, x: Tensor) -> Tensor:
    """The recurrence moves `x` to where the asymptotic series holds."""
    shift = _by_dtype(x, 5, 12) + order
    powers = x.pow(-order - 1)
    for step in range(1, shift):
        powers += (x + step).pow_(-order - 1)
    far = x + shift
    inverse = far.reciprocal()
    terms = [
        number * math.factorial(2 * k + order - 1) / math.factorial(2 * k) / math.factorial(order)
        for k, number in enumerate(_BERNOULLI[: _by_dtype(x, 4, 8)], 1)
    ]
    series = polynomial(inverse * inverse, [0, *terms]).add_(inverse, alpha=0.5)
    if order == 0:
        return far.log_().sub_(series.add_(powers))
    total = series.add_(1 / order).mul_(inverse.pow_(order)).add_(powers)
    return total.mul_(float((-1) ** (order + 1) * math.factorial(order)))


def _derivative_of_cotangent(order: int) -> list[float]:
    """As a polynomial in the cotangent, whose own derivative is -1 less its square."""
    coefficients = [0.0, 1.0]
    for _ in range(order):
        slope = [power * each for power, each in enumerate(coefficients)][1:]
        coefficients = [-a - b for a, b in zip([*slope, 0, 0], [0, 0, *slope], strict=True)]
    return coefficients


@formula(aten.polygamma)
def _polygamma(order: int, x: Tensor, *, out: Tensor) -> None:
    require(0 <= order <= 12, "an order whose factorial would cost digits")
    is_negative = x < 0
    direct = _polygamma_of_positive(order, torch.where(is_negative, 1 - x, x))
    cotangent = (x - x.round()).mul_(math.pi).tan_().reciprocal_()
    reflection = polynomial(cotangent, _derivative_of_cotangent(order)).mul_(math.pi ** (order + 1))
    reflected = (direct * (-1) ** order).sub_(reflection)
    at_poles = (-1) ** (order + 1) * math.inf if order else math.nan
    torch.where(is_negative, choose(x == x.floor(), at_poles, reflected), direct, out=out)


@formula(aten.digamma)
def _digamma(x: Tensor, *, out: Tensor) -> None:
    _polygamma(0, x, out=out)


@recipe(aten.mvlgamma, is_modelled=False)
def _multivariate_lgamma(x: Tensor, count: int) -> Tensor:
    return aten.mvlgamma(x, count)  # Only the `out=` overload comes here.


def _bessel(order: int, is_scaled: bool, x: Tensor, *, out: Tensor) -> None:
    """The modified function of the first kind: a power series, and further out Hankel's."""
    size, border = x.abs(), _by_dtype(x, 9, 20)
    quarter_square = (x * x).mul_(0.25)
    near = on_device(1, x.dtype, x)
    for k in range(_by_dtype(x, 17, 38), 0, -1):
        near = (quarter_square * near).div_(k * (k + order)).add_(1)
    ratios = [((2 * k - 1) ** 2 - 4 * order**2) / (8 * k) for k in range(1, _by_dtype(x, 10, 24))]
    terms = list(itertools.accumulate(ratios, operator.mul, initial=1.0))
    far = polynomial(size.reciprocal(), terms).div_(size.sqrt()).div_(math.sqrt(math.tau))
    if order == 1:
        near, far = near.mul_(x).mul_(0.5), far.mul_(x.sign())
    if is_scaled:
        near *= size.neg().exp_()
    else:
        far *= size.exp()
    torch.where(size > border, far, near, out=out)


for _op, _order, _is_scaled in [
    (aten.i0, 0, False),
    (aten.special_i0e, 0, True),
    (aten.special_i1, 1, False),
    (aten.special_i1e, 1, True),
    (aten.special_modified_bessel_i0, 0, False),
    (aten.special_modified_bessel_i1, 1, False),
]:
    formula(_op)(functools.partial(_bessel, _order, _is_scaled))
