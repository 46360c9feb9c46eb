"""Counts in bins. Only a range that the caller leaves open makes them wait for the device."""

import functools
import math

import torch
from torch import Tensor

from torch_dipu._compose import places
from torch_dipu._compose.book import INTEGERS, NUMBERS, recipe, require

aten = torch.ops.aten
_counting = functools.partial(recipe, is_modelled=False)
_EXACT_IN_FLOAT32 = 2**24


def _sum_in_bins(bins: Tensor, count: int, weights: Tensor | None) -> Tensor:
    if weights is None:
        return places.tally(bins, count)
    return weights.new_zeros(count).scatter_add_(0, bins, weights)


@_counting(aten.bincount, dtypes=INTEGERS)
def _bincount(x: Tensor, weights: Tensor | None, fewest: int) -> Tensor:
    require(x.dim() == 1 and fewest >= 0)
    if len(x) == 0:
        return x.new_zeros(fewest, dtype=torch.int64)
    if weights is not None:
        require(weights.shape == x.shape)
        weights = weights if weights.dtype == torch.float32 else weights.double()
    x = x.long()
    greatest = int(x.amax().masked_fill_(x.amin() < 0, -1).item())
    require(greatest >= 0)
    return _sum_in_bins(x, max(greatest + 1, fewest), weights)


def _extremes(x: Tensor) -> tuple[float, float]:
    return x.amin().item(), x.amax().item()


@_counting(aten.histc, dtypes=NUMBERS)
def _histc(x: Tensor, count: int, low: float, high: float) -> Tensor:
    require(count > 0 and not isinstance(low + high, complex))
    values = x.reshape(-1).to(places.wide_dtype(x) if x.is_floating_point() else torch.int64)
    if low == high and len(values) > 0:
        low, high = _extremes(values)
    if low == high:
        low, high = low - 1, high + 1
    require(math.isfinite(low) and math.isfinite(high) and low < high)
    if not x.is_floating_point():
        greatest = max(abs(low), abs(high), (high - low) * count)
        if greatest < _EXACT_IN_FLOAT32:  # An integer that it rounds stays out of range.
            values = values.float()
        elif greatest >= 2**63 or not isinstance(high - low, int):
            values = values.double()
    # A chip may divide by a number as by its reciprocal, which would move values on an edge.
    scaled, width = (values - low).mul_(count), places.filled(values, high) - low
    position = scaled.div_(width) if scaled.is_floating_point() else scaled // width
    position.clamp_(max=count - 1)
    is_inside = (values >= low) & (values <= high)
    bins = position.masked_fill_(~is_inside, count).long()
    return places.tally(bins, count + 1)[:count].to(x.dtype, copy=True)


def _columns_of(points: Tensor, weights: Tensor | None, dimensions: int) -> list[Tensor]:
    require(points.dim() >= 2 and points.shape[-1] == dimensions > 0)
    if weights is not None:
        require(weights.dtype == points.dtype and weights.shape == points.shape[:-1])
    return list(points.flatten(0, -2).unbind(1))


@_counting(aten._histogramdd_bin_edges)
def _edges(
    points: Tensor, counts: list[int], ends: list[float] | None, weights: Tensor | None, *_: bool
) -> list[Tensor]:
    require(ends is None or len(ends) == 2 * len(counts))
    edges = []
    for dim, column in enumerate(_columns_of(points, weights, len(counts))):
        if ends is not None:
            low, high = ends[2 * dim : 2 * dim + 2]
        else:
            low, high = _extremes(column) if len(column) > 0 else (0, 1)
        require(counts[dim] > 0 and math.isfinite(low) and math.isfinite(high) and low <= high)
        margin = 0.5 if low == high else 0
        edges.append(points.new_empty(counts[dim] + 1))
        torch.linspace(low - margin, high + margin, counts[dim] + 1, out=edges[-1])
    return edges


@_counting(aten._histogramdd_from_bin_tensors)
def _between_edges(
    points: Tensor, edges: list[Tensor], weights: Tensor | None, is_density: bool
) -> Tensor:
    columns = _columns_of(points, weights, len(edges))
    require(all(each.dtype == points.dtype and each.dim() == 1 and len(each) > 1 for each in edges))
    shape, wide = [len(each) - 1 for each in edges], places.wide_dtype(points)
    total = math.prod(shape)
    bins = points.new_zeros(len(columns[0]), dtype=torch.int64)
    is_inside = torch.ones_like(bins, dtype=torch.bool)
    for column, each, count in zip(columns, edges, shape, strict=True):
        bins.mul_(count).add_(torch.searchsorted(each[1:-1], column, right=True))
        is_inside &= (column >= each[0]) & (column <= each[-1])
    weights = None if weights is None else weights.reshape(-1).to(wide)
    sums = _sum_in_bins(bins.masked_fill_(~is_inside, total), total + 1, weights)
    histogram = sums[:total].to(wide).view(shape)
    if is_density:
        histogram = histogram / histogram.sum()
        for dim, each in enumerate(edges):
            widths = each[1:].to(wide) - each[:-1].to(wide)
            histogram /= widths.view(places.resized([1] * len(shape), dim, -1))
    return histogram.to(points.dtype, copy=True)


@_counting(aten._histogramdd_from_bin_cts)
def _in_equal_bins(
    points: Tensor,
    counts: list[int],
    ends: list[float] | None,
    weights: Tensor | None,
    is_density: bool,
) -> Tensor:
    return _between_edges(points, _edges(points, counts, ends, weights), weights, is_density)


@_counting(aten.histogram.bins_tensor)
def _histogram(
    x: Tensor, edges: Tensor, weights: Tensor | None, is_density: bool
) -> tuple[Tensor, Tensor]:
    weights = None if weights is None else weights.reshape(-1)
    return _between_edges(x.reshape(-1, 1), [edges], weights, is_density), edges


@_counting(aten.histogram.bin_ct)
def _histogram_in_equal_bins(
    x: Tensor, count: int, ends: list[float] | None, weights: Tensor | None, is_density: bool
) -> tuple[Tensor, Tensor]:
    (edges,) = _edges(x.reshape(-1, 1), [count], ends, None)
    return _histogram(x, edges, weights, is_density)
