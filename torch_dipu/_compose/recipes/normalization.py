"""Layer, group, RMS and weight norm. As on CUDA, most keep the statistics of 16 bits in float32."""

import functools
from collections.abc import Sequence

import torch
from torch import Tensor

from torch_dipu._compose.book import recipe, require
from torch_dipu._compose.recipes.formulas import wide, wide_dtype

aten = torch.ops.aten
norm_recipe = functools.partial(recipe, mixes=True, is_modelled=False)
MaybeTensor = Tensor | None


def require_parameters(x: Tensor, shape: Sequence[int], *parameters: MaybeTensor) -> None:
    for each in parameters:
        if each is not None:
            require(each.shape == tuple(shape) and not each.is_cpu)
            require(each.dtype in (x.dtype, wide_dtype(x.dtype)))


def center(x: Tensor, dims: Sequence[int]) -> tuple[Tensor, Tensor, Tensor]:
    """A new tensor of the differences from the mean, and the mean and variance at full rank."""
    x = wide(x)
    mean = x.mean(list(dims), keepdim=True)
    centered = x - mean
    return centered, mean, (centered * centered).mean(list(dims), keepdim=True)


def scale_and_shift(x: Tensor, weight: MaybeTensor, bias: MaybeTensor) -> Tensor:
    """In place."""
    if weight is not None:
        x.mul_(weight)
    return x if bias is None else x.add_(bias)


def _last_dims(x: Tensor, shape: Sequence[int]) -> list[int]:
    first = x.dim() - len(shape)
    require(shape and first >= 0 and x.shape[first:] == tuple(shape))
    return list(range(first, x.dim()))


def _statistic_like(x: Tensor, dims: Sequence[int], saved: Tensor) -> Tensor:
    return wide(saved).reshape([1 if dim in dims else size for dim, size in enumerate(x.shape)])


def _finished(result: Tensor, like: Tensor) -> Tensor:
    return result.to(like.dtype).contiguous()


@norm_recipe(aten.native_layer_norm)
def _layer_norm(
    x: Tensor, shape: list[int], weight: MaybeTensor, bias: MaybeTensor, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    require_parameters(x, shape, weight, bias)
    centered, mean, variance = center(x, _last_dims(x, shape))
    inverse_deviation = variance.add_(eps).rsqrt_()
    if x.numel() == 0:
        mean.zero_()
    y = scale_and_shift(centered.mul_(inverse_deviation), weight, bias)
    return _finished(y, x), mean.contiguous(), inverse_deviation.contiguous()


@norm_recipe(aten.native_layer_norm_backward)
def _layer_norm_backward(
    gradient: Tensor,
    x: Tensor,
    shape: list[int],
    mean: Tensor,
    inverse_deviation: Tensor,
    weight: MaybeTensor,
    bias: MaybeTensor,
    is_wanted: list[bool],
) -> tuple[MaybeTensor, MaybeTensor, MaybeTensor]:
    require_parameters(x, shape, weight, bias)
    require(gradient.shape == x.shape)
    dims = _last_dims(x, shape)
    inverse_deviation = _statistic_like(x, dims, inverse_deviation)
    normalized = (x - _statistic_like(x, dims, mean)).mul_(inverse_deviation)
    gradient = wide(gradient)
    to_x = to_weight = to_bias = None
    if is_wanted[0]:
        scaled = gradient if weight is None else gradient * weight
        along = (scaled * normalized).mean(dims, keepdim=True)
        to_x = (scaled - scaled.mean(dims, keepdim=True)).sub_(normalized * along)
        to_x = _finished(to_x.mul_(inverse_deviation), x)
    if is_wanted[1] and weight is not None:
        to_weight = _finished(normalized.mul_(gradient).sum_to_size(shape), weight)
    if is_wanted[2] and bias is not None:
        to_bias = _finished(gradient.sum_to_size(shape), bias)
    return to_x, to_weight, to_bias


@norm_recipe(aten._fused_rms_norm)
def _rms_norm(
    x: Tensor, shape: list[int], weight: MaybeTensor, eps: float | None
) -> tuple[Tensor, Tensor]:
    require_parameters(x, shape, weight)
    values = wide(x)
    mean_square = (values * values).mean(_last_dims(x, shape), keepdim=True)
    inverse_rms = mean_square.add_(torch.finfo(values.dtype).eps if eps is None else eps).rsqrt_()
    y = scale_and_shift(values * inverse_rms, weight, None)
    return _finished(y, x), inverse_rms.contiguous()


@norm_recipe(aten._fused_rms_norm_backward)
def _rms_norm_backward(
    gradient: Tensor,
    x: Tensor,
    shape: list[int],
    inverse_rms: Tensor,
    weight: MaybeTensor,
    is_wanted: list[bool],
) -> tuple[MaybeTensor, MaybeTensor]:
    require_parameters(x, shape, weight)
    dims = _last_dims(x, shape)
    inverse_rms = _statistic_like(x, dims, inverse_rms)
    normalized, gradient = x * inverse_rms, wide(gradient)
    to_x = to_weight = None
    if is_wanted[0]:
        scaled = gradient if weight is None else gradient * weight
        along = (scaled * normalized).mean(dims, keepdim=True)
        to_x = _finished((scaled - normalized * along).mul_(inverse_rms), x)
    if is_wanted[1] and weight is not None:
        to_weight = _finished(normalized.mul_(gradient).sum_to_size(shape), weight)
    return to_x, to_weight


def _in_groups(x: Tensor, batch: int, channels: int, area: int, groups: int) -> Tensor:
    require(groups > 0 and channels % groups == 0)
    return x.reshape(batch, groups, channels // groups, area)


@norm_recipe(aten.native_group_norm)
def _group_norm(
    x: Tensor,
    weight: MaybeTensor,
    bias: MaybeTensor,
    batch: int,
    channels: int,
    area: int,
    groups: int,
    eps: float,
) -> tuple[Tensor, Tensor, Tensor]:
    require_parameters(x, [channels], weight, bias)
    centered, mean, variance = center(_in_groups(x, batch, channels, area, groups), (2, 3))
    inverse_deviation = variance.add_(eps).rsqrt_()
    by_channel = groups, channels // groups, 1
    scale = inverse_deviation if weight is None else inverse_deviation * weight.view(by_channel)
    y = scale_and_shift(centered, scale, None if bias is None else bias.view(by_channel))
    model = next(each for each in (weight, bias, x) if each is not None)
    saved = [_finished(each, model).view(batch, groups) for each in (mean, inverse_deviation)]
    return _finished(y, x).view(x.shape), saved[0], saved[1]


@norm_recipe(aten.native_group_norm_backward)
def _group_norm_backward(
    gradient: Tensor,
    x: Tensor,
    mean: Tensor,
    inverse_deviation: Tensor,
    weight: MaybeTensor,
    batch: int,
    channels: int,
    area: int,
    groups: int,
    is_wanted: list[bool],
) -> tuple[MaybeTensor, MaybeTensor, MaybeTensor]:
    require_parameters(x, [channels], weight)
    sizes = batch, channels, area, groups
    gradient, grouped = wide(_in_groups(gradient, *sizes)), _in_groups(x, *sizes)
    inverse_deviation = _statistic_like(grouped, (2, 3), inverse_deviation)
    normalized = (grouped - _statistic_like(grouped, (2, 3), mean)).mul_(inverse_deviation)
    sums = gradient.sum(3, keepdim=True)
    moments = (gradient * normalized).sum(3, keepdim=True)
    to_x = None
    if is_wanted[0]:
        scale = inverse_deviation
        if weight is not None:
            scale = scale * weight.view(groups, channels // groups, 1)
        count = channels // groups * area
        offset, along = ((each * scale).sum(2, True).div_(count) for each in (sums, moments))
        to_x = (gradient * scale).sub_(normalized.mul_(along).add_(offset))
        to_x = _finished(to_x, x).view(x.shape)
    to_weight, to_bias = (
        _finished(each.sum(0), x if weight is None else weight).view(channels) if wanted else None
        for each, wanted in zip((moments, sums), is_wanted[1:], strict=True)
    )
    return to_x, to_weight, to_bias


def _weight_norm_dims(direction: Tensor, length: Tensor, dim: int) -> list[int]:
    require(direction.dim() > 0 and dim in (0, direction.dim() - 1))
    require(length.dtype == direction.dtype and length.numel() == direction.shape[dim])
    return [each for each in range(direction.dim()) if each != dim]


def _sum_along(x: Tensor, dims: list[int]) -> Tensor:
    return x.sum(dims, keepdim=True) if dims else x


@norm_recipe(aten._weight_norm_interface)
def _weight_norm(direction: Tensor, length: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    dims, values = _weight_norm_dims(direction, length, dim), wide(direction)
    norms = _sum_along(values * values, dims).sqrt_()
    weight = values * (length.reshape(norms.shape) / norms)
    return _finished(weight, direction), norms.reshape(length.shape)


@norm_recipe(aten._weight_norm_interface_backward)
def _weight_norm_backward(
    gradient: Tensor, direction: Tensor, length: Tensor, norms: Tensor, dim: int
) -> tuple[Tensor, Tensor]:
    dims, gradient = _weight_norm_dims(direction, length, dim), wide(gradient)
    norms = _statistic_like(direction, dims, norms)
    unit = direction / norms
    to_length = _sum_along(gradient * unit, dims)
    to_direction = (gradient - unit.mul_(to_length)).mul_(length.reshape(norms.shape) / norms)
    return _finished(to_direction, direction), _finished(to_length, length).view(length.shape)
