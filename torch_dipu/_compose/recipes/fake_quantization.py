"""Fake quantisation, which rounds values to the levels of an integer type and keeps their dtype."""

import functools

import torch
from torch import Tensor

from torch_dipu._compose.book import recipe, require
from torch_dipu._compose.numbers import Number
from torch_dipu._compose.recipes.formulas import check_on_device, choose, on_device, wide

aten = torch.ops.aten
_unmodelled = functools.partial(recipe, mixes=True, is_modelled=False)
_Pair = tuple[Tensor, Tensor]
# PyTorch's observer raises a smaller scale to this, which float16 still holds.
_LEAST_SCALE = 6.1e-5


def _levels(x: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
    """Not yet clamped. PyTorch's kernels multiply by the reciprocal, and ties depend on that."""
    return (wide(x) * scale.reciprocal()).round_().add_(zero)


def _rounded(x: Tensor, levels: Tensor, scale: Tensor, zero: Tensor, low: int, high: int) -> _Pair:
    """The values, and where none was clamped. A NaN gets the lowest level."""
    require(low <= high)
    clamped = choose(levels >= low, levels, low).clamp_max_(high)
    is_inside = clamped == levels
    return clamped.sub_(zero).mul_(scale).to(x.dtype), is_inside


@_unmodelled(aten.fake_quantize_per_tensor_affine_cachemask, takes_numbers=True)
def _by_numbers(x: Tensor, step: Number, zero_point: int, low: int, high: int) -> _Pair:
    require(low <= zero_point <= high)
    scale, zero = (on_device(each, torch.float32, x) for each in (step, zero_point))
    return _rounded(x, _levels(x, scale, zero), scale, zero, low, high)


def _single(value: Tensor, x: Tensor) -> Tensor:
    return on_device(value.view(()), torch.float32, x)


def _if_enabled(is_on: Tensor, x: Tensor, results: _Pair) -> _Pair:
    is_off = _single(is_on, x) == 0
    return torch.where(is_off, x, results[0]), results[1] | is_off


@_unmodelled(aten._fake_quantize_per_tensor_affine_cachemask_tensor_qparams)
def _by_tensors(
    x: Tensor, scale: Tensor, zero: Tensor, is_on: Tensor, low: int, high: int
) -> _Pair:
    scale, zero = _single(scale, x), _single(zero, x)
    return _if_enabled(is_on, x, _rounded(x, _levels(x, scale, zero), scale, zero, low, high))


def _by_channel(values: Tensor, x: Tensor, axis: int) -> Tensor:
    require(0 <= axis < x.dim() and values.shape == (x.shape[axis],) and not values.is_cpu)
    return values.float().view(-1, *[1] * (x.dim() - axis - 1))


@_unmodelled(aten.fake_quantize_per_channel_affine_cachemask)
def _per_channel(x: Tensor, scale: Tensor, zero: Tensor, axis: int, low: int, high: int) -> _Pair:
    require(scale.dtype in (torch.float32, torch.bfloat16))
    require(zero.dtype in (torch.int32, torch.float32, torch.float16))
    is_whole = zero.dtype == torch.int32
    scale, zero = _by_channel(scale, x, axis), _by_channel(zero, x, axis)
    if is_whole:
        check_on_device((zero >= low) & (zero <= high))
        return _rounded(x, _levels(x, scale, zero), scale, zero, low, high)
    levels = (wide(x) * scale.reciprocal()).add_(zero).round_()
    return _rounded(x, levels, scale, zero, low, high)


@_unmodelled(aten._fake_quantize_learnable_per_tensor_affine)
def _learnable(x: Tensor, scale: Tensor, zero: Tensor, low: int, high: int, _: float) -> Tensor:
    scale, zero = _single(scale[0], x), _single(zero[0], x).round().clamp_(low, high)
    return _rounded(x, _levels(x, scale, zero), scale, zero, low, high)[0]


@_unmodelled(aten._fake_quantize_learnable_per_channel_affine)
def _learnable_per_channel(
    x: Tensor, scale: Tensor, zero: Tensor, axis: int, low: int, high: int, _: float
) -> Tensor:
    require(scale.dtype == torch.float32 and zero.is_floating_point())
    scale, zero = _by_channel(scale, x, axis), _by_channel(zero, x, axis).round().clamp_(low, high)
    return _rounded(x, _levels(x, scale, zero), scale, zero, low, high)[0]


def _learnable_gradients(
    gradient: Tensor, x: Tensor, scale: Tensor, zero: Tensor, low: int, high: int, factor: float
) -> tuple[Tensor, Tensor, Tensor]:
    require(gradient.dtype == x.dtype == torch.float32 and gradient.shape == x.shape)
    require(low <= 0 <= high and x.numel() > 0)
    zero = zero.clamp_(low, high)
    levels = _levels(x, scale, zero)
    steps = levels.clamp(low, high).sub_(zero)
    is_inside = (levels >= low) & (levels <= high)
    to_scale = torch.where(is_inside, (steps * scale).sub_(x).div_(scale), steps).mul_(gradient)
    to_zero = choose(is_inside, 0, gradient * scale)
    return (
        gradient * is_inside,
        (to_scale.sum_to_size(scale.shape) * factor).view(-1),
        (to_zero.sum_to_size(scale.shape) * -factor).view(-1),
    )


@_unmodelled(aten._fake_quantize_learnable_per_tensor_affine_backward)
def _learnable_backward(
    gradient: Tensor, x: Tensor, scale: Tensor, zero: Tensor, low: int, high: int, factor: float
) -> tuple[Tensor, Tensor, Tensor]:
    # Unlike the forward, PyTorch's kernel rounds a negative zero point towards 0.
    scale, zero = _single(scale[0], x), (_single(zero[0], x) + 0.5).trunc_()
    return _learnable_gradients(gradient, x, scale, zero, low, high, factor)


@_unmodelled(aten._fake_quantize_learnable_per_channel_affine_backward)
def _learnable_per_channel_backward(
    gradient: Tensor,
    x: Tensor,
    scale: Tensor,
    zero: Tensor,
    axis: int,
    low: int,
    high: int,
    factor: float,
) -> tuple[Tensor, Tensor, Tensor]:
    scale, zero = _by_channel(scale, x, axis), _by_channel(zero, x, axis).round()
    return _learnable_gradients(gradient, x, scale, zero, low, high, factor)


def _levels_for_range(
    least: Tensor, greatest: Tensor, low: int, high: int, is_symmetric: bool
) -> _Pair:
    """The scale and the zero point whose levels cover a range, and 0."""
    least, greatest = least.clamp_max(0), greatest.clamp_min(0)
    scale = (greatest - least).div_(high - low)
    straddles = (least < 0) & (greatest > 0)
    if is_symmetric:
        half = (high - low) // 2
        scale = torch.where(straddles, torch.maximum(least / -(half + 1), greatest / half), scale)
    scale = choose(scale.reciprocal().isinf(), 0.1, scale)
    zero = low - least / scale
    if is_symmetric:
        zero = choose(straddles, (low + high) / 2, zero)
    return scale.clamp_min(_LEAST_SCALE), zero.clamp_(low, high).round_()


@recipe(aten._fused_moving_avg_obs_fq_helper, dtypes={torch.float32})
def _observe_and_quantize(
    x: Tensor,
    observes: Tensor,
    quantizes: Tensor,
    running_least: Tensor,
    running_greatest: Tensor,
    scale: Tensor,
    zero: Tensor,
    averaging: float,
    low: int,
    high: int,
    axis: int,
    is_per_channel: bool,
    is_symmetric: bool,
) -> _Pair:
    require(x.numel() > 0 and (not is_per_channel or 0 <= axis < x.dim()))
    count = x.shape[axis] if is_per_channel else 1
    is_new = is_per_channel and running_least.numel() == 0
    states = running_least, running_greatest, scale, zero
    require(not any(each.is_cpu for each in states) and zero.dtype == torch.int32)
    require(is_new or all(each.numel() == count for each in states))
    extremes = (x.movedim(axis, 0) if is_per_channel else x).reshape(count, -1).aminmax(dim=1)
    if is_new:
        for state, start in zip(states, (torch.inf, -torch.inf, 1, 0), strict=True):
            state.resize_(count).fill_(start)
    least, greatest, scale, zero = (each.view(count) for each in states)
    is_observing, is_quantizing = _single(observes, x) != 0, _single(quantizes, x) != 0
    for running, latest in zip((least, greatest), extremes, strict=True):
        moved = torch.where(
            running.isinf(), latest, (latest - running).mul_(averaging).add_(running)
        )
        torch.where(is_observing, moved, running, out=running)
    chosen = _levels_for_range(least, greatest, low, high, is_symmetric)
    for state, value in zip((scale, zero), chosen, strict=True):
        torch.where(is_quantizing, value.to(state.dtype), state, out=state)
    scale, zero = (
        _by_channel(each, x, axis) if is_per_channel else _single(each, x) for each in (scale, zero)
    )
    return _if_enabled(quantizes, x, _rounded(x, _levels(x, scale, zero), scale, zero, low, high))
