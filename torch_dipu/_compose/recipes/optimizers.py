"""The fused optimizers and GradScaler's ops. None waits to learn whether a gradient overflowed."""

import functools
from collections.abc import Callable, Sequence
from typing import Literal

import torch
from torch import Tensor

from torch_dipu._compose.book import FLOATS, recipe, require
from torch_dipu._compose.numbers import Number, as_tensor, calculate, equals, is_on_cpu
from torch_dipu._compose.recipes.formulas import choose, wide, wide_dtype

aten = torch.ops.aten
_fused = functools.partial(recipe, mixes=True, takes_numbers=True)


def _arithmetic(x: Number, sign: Literal["*", "-"], y: Number) -> Number:
    """A learning rate may also be a tensor on the device."""
    if is_on_cpu(x) and is_on_cpu(y):
        return calculate(x, sign, y)
    return x * y if sign == "*" else torch.sub(x, y)


def _rate_of(rate: Number) -> Number:
    return calculate(rate, "*", 1) if is_on_cpu(rate) else wide(rate).view(())


def _step_each(
    update: Callable[..., None],
    parameters: list[Tensor],
    gradients: list[Tensor],
    states: Sequence[list[Tensor]],
    maximizes: bool,
    scale: Tensor | None,
    found_infinity: Tensor | None,
) -> None:
    """Calls `update(place, gradient, parameter, *states)`, which writes to all but the gradient.
    Where they have 16 bits, or the step may be skipped, it gets copies."""
    rows = list(zip(gradients, parameters, *states, strict=True))
    for row in rows:
        require(row[0].dtype == row[1].dtype and all(each.dtype in FLOATS for each in row))
        require(all(each.shape == row[0].shape and not each.is_cpu for each in row))
    skips = None if found_infinity is None else (found_infinity == 1).view(())
    for place, (given, *kept) in enumerate(rows):
        dtype = wide_dtype(given.dtype)
        gradient = wide(given) if scale is None else wide(given) / scale.view(())
        values = [each.to(dtype, copy=skips is not None) for each in kept]
        update(place, -gradient if maximizes else gradient, *values)
        unscaled = [] if scale is None else [(given, gradient)]
        for target, value in [*zip(kept, values, strict=True), *unscaled]:
            if skips is not None:
                torch.where(skips, target, value.to(target.dtype), out=target)
            elif value is not target:
                target.copy_(value)


def _decayed(gradient: Tensor, parameter: Tensor, decay: Number) -> Tensor:
    return gradient if equals(decay, 0) else (parameter * decay).add_(gradient)


def _bias_corrections(beta: Number, steps: Tensor) -> Tensor:
    """1 - beta ** steps, without rounding a `beta` near 1 to float32."""
    return (steps * calculate(as_tensor(beta).double().log(), "*", 1)).expm1_().neg_()


def _stacked(steps: list[Tensor], parameters: list[Tensor]) -> Tensor:
    require(len(steps) == len(parameters) and not any(each.is_cpu for each in steps))
    is_double = any(each.dtype == torch.float64 for each in parameters)
    counts = torch.stack([each.view(()) for each in steps])
    return counts.double() if is_double else counts.float()


def _adam(
    decouples_decay: bool,
    parameters: list[Tensor],
    gradients: list[Tensor],
    averages: list[Tensor],
    squares: list[Tensor],
    greatest_squares: list[Tensor],
    steps: list[Tensor],
    rate: Number,
    beta1: Number,
    beta2: Number,
    decay: Number,
    eps: Number,
    is_amsgrad: bool,
    maximizes: bool,
    scale: Tensor | None,
    found_infinity: Tensor | None,
) -> None:
    rate, counts = _rate_of(rate), _stacked(steps, parameters)
    step_sizes = torch.div(rate, _bias_corrections(beta1, counts))
    roots = _bias_corrections(beta2, counts).sqrt_()
    fresh1, fresh2 = calculate(1, "-", beta1), calculate(1, "-", beta2)
    kept_weight = _arithmetic(1, "-", _arithmetic(rate, "*", decay))

    def update(
        place: int,
        gradient: Tensor,
        parameter: Tensor,
        average: Tensor,
        square: Tensor,
        greatest: Tensor | None = None,
    ) -> None:
        if not decouples_decay:
            gradient = _decayed(gradient, parameter, decay)
        average.add_((gradient - average).mul_(fresh1))
        square.mul_(beta2).add_((gradient * fresh2).mul_(gradient))
        if greatest is not None:
            square = torch.maximum(greatest, square, out=greatest)
        spread = square.sqrt().div_(roots[place]).add_(eps)
        if decouples_decay and not equals(decay, 0):
            parameter.mul_(kept_weight)
        parameter.sub_(torch.div(average, spread, out=spread).mul_(step_sizes[place]))

    states = [averages, squares, greatest_squares][: 3 if is_amsgrad else 2]
    _step_each(update, parameters, gradients, states, maximizes, scale, found_infinity)


_fused(aten._fused_adam_, aten._fused_adam_.tensor_lr)(functools.partial(_adam, False))
_fused(aten._fused_adamw_, aten._fused_adamw_.tensor_lr)(functools.partial(_adam, True))


@_fused(aten._fused_sgd_, aten._fused_sgd_.tensor_lr)
def _sgd(
    parameters: list[Tensor],
    gradients: list[Tensor],
    velocities: list[Tensor],
    decay: Number,
    momentum: Number,
    rate: Number,
    dampening: Number,
    is_nesterov: bool,
    maximizes: bool,
    is_first_step: bool,
    scale: Tensor | None,
    found_infinity: Tensor | None,
) -> None:
    require(bool(velocities) != equals(momentum, 0))
    rate, fresh = _rate_of(rate), calculate(1, "-", dampening)

    def update(_: int, gradient: Tensor, parameter: Tensor, velocity: Tensor | None = None) -> None:
        way = _decayed(gradient, parameter, decay)
        if velocity is not None:
            if is_first_step:
                velocity.copy_(way)
            else:
                velocity.mul_(momentum).add_(way if equals(dampening, 0) else way * fresh)
            way = (velocity * momentum).add_(way) if is_nesterov else velocity
        parameter.sub_(way * rate)

    states = [velocities] if velocities else []
    _step_each(update, parameters, gradients, states, maximizes, scale, found_infinity)


@_fused(aten._fused_adagrad_, aten._fused_adagrad_.tensor_lr)
def _adagrad(
    parameters: list[Tensor],
    gradients: list[Tensor],
    sums: list[Tensor],
    steps: list[Tensor],
    rate: Number,
    rate_decay: Number,
    decay: Number,
    eps: Number,
    maximizes: bool,
    scale: Tensor | None,
    found_infinity: Tensor | None,
) -> None:
    rates = torch.div(_rate_of(rate), (_stacked(steps, parameters) - 1).mul_(rate_decay).add_(1))

    def update(place: int, gradient: Tensor, parameter: Tensor, total: Tensor) -> None:
        gradient = _decayed(gradient, parameter, decay)
        spread = total.add_(gradient * gradient).sqrt().add_(eps)
        parameter.sub_(torch.div(gradient, spread, out=spread).mul_(rates[place]))

    _step_each(update, parameters, gradients, [sums], maximizes, scale, found_infinity)


def _require_single(dtype: torch.dtype, *tensors: Tensor) -> None:
    require(all(each.numel() == 1 and each.dtype == dtype and not each.is_cpu for each in tensors))


@recipe(aten._amp_foreach_non_finite_check_and_unscale_, mixes=True)
def _check_and_unscale(gradients: list[Tensor], found: Tensor, inverse_scale: Tensor) -> None:
    _require_single(torch.float32, found, inverse_scale)
    require(all(each.dtype in FLOATS and not each.is_cpu for each in gradients))
    probe = torch.zeros_like(found)  # Only an infinity or a NaN times 0 can change it.
    for gradient in gradients:
        probe += (gradient * 0).sum()
    choose(probe != probe, 1, found, found)
    for gradient in gradients:
        torch.mul(wide(gradient), inverse_scale.view(()), out=gradient)


@recipe(aten._amp_update_scale_, takes_numbers=True)
def _update_scale(
    scale: Tensor, streak: Tensor, found: Tensor, growth: Number, backoff: Number, interval: int
) -> Tensor:
    _require_single(torch.float32, scale, found)
    _require_single(torch.int32, streak)
    old, overflowed, longer = scale.view(()), found.view(()) != 0, streak.view(()) + 1
    is_due, grown = longer == interval, old * growth
    new = torch.where(overflowed, old * backoff, torch.where(is_due & grown.isfinite(), grown, old))
    streak.copy_(choose(overflowed | is_due, 0, longer))
    return scale.copy_(new)
