"""Batch norm in all its forms, and the steps of SyncBatchNorm."""

from typing import Any

import torch
from torch import Tensor

from torch_dipu._compose.book import require
from torch_dipu._compose.numbers import Number, calculate
from torch_dipu._compose.recipes.formulas import choose, wide
from torch_dipu._compose.recipes.normalization import (
    MaybeTensor,
    center,
    norm_recipe,
    require_parameters,
    scale_and_shift,
)

aten = torch.ops.aten
_Three = tuple[Tensor, Tensor, Tensor]


def _all_but_channels(x: Tensor, *of_channels: MaybeTensor) -> list[int]:
    require(x.dim() >= 2)
    require_parameters(x, x.shape[1:2], *of_channels)
    return [0, *range(2, x.dim())]


def _by_channel(values: Tensor, x: Tensor) -> Tensor:
    return wide(values).view(-1, *[1] * (x.dim() - 2))


def _scale_of(x: Tensor, inverse_deviation: Tensor, weight: MaybeTensor) -> Tensor:
    return _by_channel(inverse_deviation if weight is None else inverse_deviation * weight, x)


def _output(
    x: Tensor, centered: Tensor, inverse_deviation: Tensor, weight: MaybeTensor, bias: MaybeTensor
) -> Tensor:
    shift = None if bias is None else _by_channel(bias, x)
    return scale_and_shift(centered, _scale_of(x, inverse_deviation, weight), shift).to(x.dtype)


def _inverse_deviation(variance: Tensor, eps: Number) -> Tensor:
    """Zero, as on CUDA, where the variance and `eps` both are."""
    padded = wide(variance) + eps
    return (
        choose(padded == 0, 0, padded.rsqrt()) if not isinstance(eps, Tensor) else padded.rsqrt_()
    )


def _update(momentum: Number, *pairs: tuple[MaybeTensor, Tensor]) -> None:
    """Moves each running statistic towards the latest one."""
    kept = calculate(1, "-", momentum)
    for running, latest in pairs:
        if running is not None:
            torch.add(wide(running) * kept, latest * momentum, out=running)


def _unbiased(variance: Tensor, x: Tensor) -> Tensor:
    count = x.numel() // x.shape[1]
    return (variance * count).div_(count - 1)


@norm_recipe(aten.native_batch_norm, takes_numbers=True)
def _batch_norm(
    x: Tensor,
    weight: MaybeTensor,
    bias: MaybeTensor,
    running_mean: MaybeTensor,
    running_variance: MaybeTensor,
    trains: bool,
    momentum: Number,
    eps: Number,
) -> _Three:
    dims = _all_but_channels(x, weight, bias, running_mean, running_variance)
    require((running_mean is None) == (running_variance is None))
    if trains:
        require(x.numel() > 0)
        centered, mean, variance = center(x, dims)
        mean, variance = mean.view(-1), variance.view(-1)
        inverse_deviation = _inverse_deviation(variance, eps)
    else:
        if running_mean is None or running_variance is None:
            raise ValueError("evaluation needs running statistics")
        mean, variance = wide(running_mean), running_variance
        centered, inverse_deviation = x - _by_channel(mean, x), (wide(variance) + eps).rsqrt_()
    y = _output(x, centered, inverse_deviation, weight, bias)
    if trains and running_mean is not None:
        _update(momentum, (running_mean, mean), (running_variance, _unbiased(variance, x)))
    return y, mean, inverse_deviation


@norm_recipe(aten._native_batch_norm_legit)
def _legit(*arguments: Any) -> _Three:
    y, mean, inverse_deviation = aten.native_batch_norm(*arguments)
    return y, mean, inverse_deviation


@norm_recipe(aten._native_batch_norm_legit.no_stats)
def _without_statistics(x: Tensor, weight: MaybeTensor, bias: MaybeTensor, *rest: Any) -> _Three:
    return _legit(x, weight, bias, None, None, *rest)


def _with_reserve(trains: bool, x: Tensor, *arguments: Any) -> tuple[Tensor, ...]:
    *tensors, momentum, eps = arguments
    return *_legit(x, *tensors, trains, momentum, eps), x.new_empty(0, dtype=torch.uint8)


@norm_recipe(aten._batch_norm_with_update)
def _with_update(*arguments: Any) -> tuple[Tensor, ...]:
    return _with_reserve(True, *arguments)


@norm_recipe(aten._batch_norm_no_update)
def _without_update(*arguments: Any) -> tuple[Tensor, ...]:
    return _with_reserve(False, *arguments)


def _sums_of_gradient(gradient: Tensor, x: Tensor, mean: Tensor) -> _Three:
    """A new centered `x`, and for each channel the gradient's sum and its product with that."""
    require(gradient.shape == x.shape)
    dims, centered = _all_but_channels(x, mean), x - _by_channel(mean, x)
    return centered, gradient.sum(dims), (gradient * centered).sum(dims)


def _gradient_to_input(
    gradient: Tensor,
    centered: Tensor,
    inverse_deviation: Tensor,
    sums: Tensor,
    moments: Tensor,
    count: Number,
) -> Tensor:
    """Before the scale. Overwrites `centered`."""
    slope = (moments * inverse_deviation).mul_(inverse_deviation).div_(-count)
    along = centered.mul_(_by_channel(slope, gradient))
    return along.sub_(_by_channel(sums / count, gradient)).add_(gradient)


@norm_recipe(aten.native_batch_norm_backward)
def _batch_norm_backward(
    gradient: Tensor,
    x: Tensor,
    weight: MaybeTensor,
    running_mean: MaybeTensor,
    running_variance: MaybeTensor,
    saved_mean: MaybeTensor,
    saved_inverse_deviation: MaybeTensor,
    trains: bool,
    eps: float,
    is_wanted: list[bool],
) -> tuple[MaybeTensor, MaybeTensor, MaybeTensor]:
    mean = saved_mean if trains else running_mean
    spread = saved_inverse_deviation if trains else running_variance
    if mean is None or spread is None:
        raise ValueError("the statistics are missing")
    _all_but_channels(x, weight, spread)
    inverse_deviation = wide(spread) if trains else (wide(spread) + eps).rsqrt_()
    gradient, dtype = wide(gradient), (x if weight is None else weight).dtype
    centered, sums, moments = _sums_of_gradient(gradient, x, mean)
    to_x = None
    if is_wanted[0]:
        if trains:
            count = x.numel() // x.shape[1]
            gradient = _gradient_to_input(
                gradient, centered, inverse_deviation, sums, moments, count
            )
        to_x = torch.mul(gradient, _scale_of(x, inverse_deviation, weight), out=centered).to(
            x.dtype
        )
    to_weight = (moments * inverse_deviation).to(dtype) if is_wanted[1] else None
    return to_x, to_weight, sums.to(dtype) if is_wanted[2] else None


@norm_recipe(aten.batch_norm_backward)
def _backward_with_reserve(*arguments: Any) -> tuple[MaybeTensor, ...]:
    return tuple(aten.native_batch_norm_backward(*arguments[:-1]))


@norm_recipe(aten.batch_norm_update_stats, takes_numbers=True)
def _update_statistics(
    x: Tensor, running_mean: MaybeTensor, running_variance: MaybeTensor, momentum: Number
) -> tuple[Tensor, Tensor]:
    require(x.numel() > 0)
    dims = _all_but_channels(x, running_mean, running_variance)
    variance, mean = torch.var_mean(wide(x), dims, correction=0)
    _update(momentum, (running_mean, mean), (running_variance, _unbiased(variance, x)))
    return mean, variance


@norm_recipe(aten.batch_norm_stats, takes_numbers=True)
def _statistics(x: Tensor, eps: Number) -> tuple[Tensor, Tensor]:
    variance, mean = torch.var_mean(wide(x), _all_but_channels(x), correction=0)
    return mean, _inverse_deviation(variance, eps)


@norm_recipe(aten.batch_norm_gather_stats_with_counts, takes_numbers=True)
def _gather_with_counts(
    _x: Tensor,
    means: Tensor,
    inverse_deviations: Tensor,
    running_mean: MaybeTensor,
    running_variance: MaybeTensor,
    momentum: Number,
    eps: Number,
    counts: Tensor,
) -> tuple[Tensor, Tensor]:
    """`means` and `inverse_deviations` have a row for each rank."""
    sizes = counts.to(means.dtype).reshape(means.shape[0], 1)
    total = sizes.sum()
    mean = (means * sizes).sum(0).div_(total)
    spreads = inverse_deviations.pow(-2).sub_(eps).add_((means - mean).pow_(2))
    squares = choose(sizes == 0, 0, spreads.mul_(sizes)).sum(0)
    inverse_deviation = _inverse_deviation(squares / total, eps)
    _update(momentum, (running_mean, mean), (running_variance, squares / (total - 1)))
    return mean, inverse_deviation


@norm_recipe(aten.batch_norm_gather_stats, takes_numbers=True)
def _gather(x: Tensor, means: Tensor, *arguments: Any) -> tuple[Tensor, Tensor]:
    with_counts = *arguments[:-1], means.new_full(means.shape[:1], arguments[-1])
    return _gather_with_counts(x, means, *with_counts)


@norm_recipe(aten.batch_norm_elemt)
def _normalize(
    x: Tensor,
    weight: MaybeTensor,
    bias: MaybeTensor,
    mean: Tensor,
    inverse_deviation: Tensor,
    _eps: float,
) -> Tensor:
    _all_but_channels(x, weight, bias, mean, inverse_deviation)
    return _output(x, x - _by_channel(mean, x), inverse_deviation, weight, bias)


@norm_recipe(aten.batch_norm_backward_reduce)
def _reduce_gradient(
    gradient: Tensor,
    x: Tensor,
    mean: Tensor,
    inverse_deviation: Tensor,
    weight: MaybeTensor,
    wants_x: bool,
    wants_weight: bool,
    wants_bias: bool,
) -> tuple[MaybeTensor, ...]:
    _, sums, moments = _sums_of_gradient(wide(gradient), x, mean)
    dtype = (mean if weight is None else weight).dtype
    return (
        sums if wants_x else None,
        moments if wants_x else None,
        (moments * inverse_deviation).to(dtype) if wants_weight else None,
        sums.to(dtype) if wants_bias else None,
    )


@norm_recipe(aten.batch_norm_backward_elemt)
def _input_gradient(
    gradient: Tensor,
    x: Tensor,
    mean: Tensor,
    inverse_deviation: Tensor,
    weight: MaybeTensor,
    sums: Tensor,
    moments: Tensor,
    counts: Tensor,
) -> Tensor:
    _all_but_channels(x, weight, mean, inverse_deviation, sums, moments)
    centered, count = x - _by_channel(mean, x), counts.sum()
    unscaled = _gradient_to_input(gradient, centered, inverse_deviation, sums, moments, count)
    return unscaled.mul_(_scale_of(x, inverse_deviation, weight)).to(x.dtype)
