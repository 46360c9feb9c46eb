"""Activation functions and their gradients."""

import math

import torch
from torch import Tensor

from torch_dipu._compose.book import FLOATS, NUMBERS, REAL, recipe, require
from torch_dipu._compose.decompositions import take_from_pytorch
from torch_dipu._compose.numbers import Number, calculate, equals, fits, peek
from torch_dipu._compose.recipes.formulas import choose, formula, polynomial, wide, wide_dtype

aten = torch.ops.aten
# GELU's approximation has the tanh of a cubic with these coefficients in place of erf.
_GELU_LINEAR = math.sqrt(2 / math.pi)
_GELU_CUBIC = 0.044715 * _GELU_LINEAR

take_from_pytorch(aten.sigmoid, dtypes=REAL)
take_from_pytorch(
    aten.leaky_relu, aten.hardsigmoid, aten.hardswish, aten.hardshrink, is_elementwise=True
)
take_from_pytorch(
    aten.sigmoid_backward,
    aten.tanh_backward,
    aten.silu_backward,
    aten.leaky_relu_backward,
    aten.elu_backward,
    aten.softplus_backward,
    aten.hardtanh_backward,
    aten.hardsigmoid_backward,
    aten.hardswish_backward,
    mixes=True,
    is_elementwise=True,
)
take_from_pytorch(aten._prelu_kernel, aten._prelu_kernel_backward, widens=False)
take_from_pytorch(aten.glu)


def _scaled(x: Tensor, factor: Number) -> Tensor:
    return x if equals(factor, 1) else x * factor


def _compared(x: Tensor, bound: Number) -> Tensor:
    """`x` in a dtype in which a comparison does not round `bound` to 16 bits."""
    require(fits(bound, wide_dtype(x.dtype)))
    require(x.is_floating_point() or float(peek(bound)).is_integer())
    return wide(x) if isinstance(bound, Tensor) else x


@formula(aten.relu, dtypes=NUMBERS, widens=False)
def _relu(x: Tensor, *, out: Tensor) -> None:
    torch.clamp_min(x, 0, out=out)


@formula(aten.threshold, dtypes=NUMBERS, widens=False)
def _threshold(x: Tensor, bound: Number, value: Number, *, out: Tensor) -> None:
    require(fits(value, x.dtype))
    choose(_compared(x, bound) <= bound, value, x, out)


@formula(aten.threshold_backward, dtypes=NUMBERS, widens=False)
def _threshold_backward(gradient: Tensor, x: Tensor, bound: Number, *, out: Tensor) -> None:
    choose(_compared(x, bound) <= bound, 0, gradient, out)


@formula(aten.silu)
def _silu(x: Tensor, *, out: Tensor) -> None:
    torch.div(x, x.neg().exp_().add_(1), out=out)


def _gelu_curve(x: Tensor, approximate: str) -> Tensor:
    """From -1 to 1."""
    require(approximate in ("none", "tanh"))
    if approximate == "none":
        return (x * math.sqrt(0.5)).erf_()
    return polynomial(x, [0, _GELU_LINEAR, 0, _GELU_CUBIC]).tanh_()


@formula(aten.gelu)
def _gelu(x: Tensor, approximate: str, *, out: Tensor) -> None:
    torch.mul(x, _gelu_curve(x, approximate).add_(1).mul_(0.5), out=out)


@formula(aten.gelu_backward)
def _gelu_backward(gradient: Tensor, x: Tensor, approximate: str, *, out: Tensor) -> None:
    curve = _gelu_curve(x, approximate)
    if approximate == "none":
        slope = (x * x).mul_(-0.5).exp_().mul_(math.sqrt(2 / math.pi))
    else:
        slope = aten.tanh_backward(polynomial(x, [_GELU_LINEAR, 0, 3 * _GELU_CUBIC]), curve)
    torch.mul(slope.mul_(x).add_(curve.add_(1)).mul_(0.5), gradient, out=out)


@formula(aten.mish)
def _mish(x: Tensor, *, out: Tensor) -> None:
    torch.mul(x, x.exp().log1p_().tanh_(), out=out)


@formula(aten.mish_backward)
def _mish_backward(gradient: Tensor, x: Tensor, *, out: Tensor) -> None:
    gate = x.exp().log1p_().tanh_()
    torch.mul(aten.tanh_backward(x.sigmoid().mul_(x), gate).add_(gate), gradient, out=out)


@formula(aten.elu)
def _elu(x: Tensor, alpha: Number, scale: Number, x_scale: Number, *, out: Tensor) -> None:
    below = _scaled(x, x_scale).expm1().mul_(calculate(alpha, "*", scale))
    torch.where(x > 0, _scaled(x, scale), below, out=out)


@formula(aten.softplus)
def _softplus(x: Tensor, beta: Number, bound: Number, *, out: Tensor) -> None:
    steep = _scaled(x, beta)
    soft = steep.exp().log1p_()
    torch.where(steep > bound, x, soft if equals(beta, 1) else soft.div_(beta), out=out)


@formula(aten.hardtanh, dtypes=NUMBERS, widens=False)
def _hardtanh(x: Tensor, low: Number, high: Number, *, out: Tensor) -> None:
    if x.dtype not in FLOATS:
        low, high = (int(each) if isinstance(each, float) else each for each in (low, high))
        require(all(isinstance(peek(each), int) for each in (low, high)))
    if isinstance(low, Tensor) or isinstance(high, Tensor):
        torch.clamp_max(x.clamp_min(low), high, out=out)
    else:
        torch.clamp(x, low, high, out=out)


@formula(aten.softshrink)
def _softshrink(x: Tensor, bound: Number, *, out: Tensor) -> None:
    torch.sub(x, x.clamp_max(bound).clamp_min_(calculate(0, "-", bound)), out=out)


@formula(aten.hardshrink_backward, aten.softshrink_backward)
def _shrink_backward(gradient: Tensor, x: Tensor, bound: Number, *, out: Tensor) -> None:
    choose(x.abs() <= bound, 0, gradient, out)


@recipe(aten.log_sigmoid_forward, is_modelled=False)
def _log_sigmoid(x: Tensor) -> tuple[Tensor, Tensor]:
    """As on CUDA, the buffer stays empty."""
    values = wide(x)
    result = values.clamp_max(0).sub_(values.abs().neg_().exp_().log1p_())
    return result.to(x.dtype), x.new_empty(0)


@recipe(aten.log_sigmoid_backward, is_modelled=False)
def _log_sigmoid_backward(gradient: Tensor, x: Tensor, _buffer: Tensor) -> Tensor:
    require(gradient.dtype == x.dtype)
    return (wide(gradient) / wide(x).exp().add_(1)).to(x.dtype)


@recipe(aten.glu_backward)
def _glu_backward(gradient: Tensor, x: Tensor, dim: int) -> Tensor:
    values, gates = x.chunk(2, dim)
    require(gradient.shape == values.shape == gates.shape)
    gates, result = gates.sigmoid(), x.new_empty(x.shape)
    to_values, to_gates = result.chunk(2, dim)
    torch.mul(gradient, gates, out=to_values)
    torch.mul((1 - gates).mul_(gates).mul_(values), gradient, out=to_gates)
    return result


@recipe(aten.native_dropout_backward, fills=True, takes_numbers=True)
def _dropout_backward(gradient: Tensor, mask: Tensor, scale: Number, *, out: Tensor) -> None:
    require(mask.dtype == torch.bool)
    torch.mul(gradient * mask, scale, out=out)
