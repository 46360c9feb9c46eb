"""`grid_sample` in two and three dimensions.

Each dimension gives a point one, two or four *taps*. Their combinations are the point's corners,
which are gathered together. Tensors of taps and corners have the sizes (batch, taps, points).
"""

import enum
import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from torch_dipu._compose.book import require
from torch_dipu._compose.recipes.self_checked import self_checked
from torch_dipu._compose.recipes.upsampling import cubic_weights
from torch_dipu._compose.recipes.windows import pieces

aten = torch.ops.aten
_Mode = enum.IntEnum("_Mode", "LINEAR NEAREST CUBIC", start=0)
_Padding = enum.IntEnum("_Padding", "ZEROS BORDER REFLECTION", start=0)
_TAP_COUNTS = {_Mode.LINEAR: 2, _Mode.NEAREST: 1, _Mode.CUBIC: 4}
_SHARPNESS = -0.75


@dataclass
class _Taps:
    places: Tensor
    is_outside: Tensor
    weights: Tensor
    slopes: Tensor | None  # Of the weights, by the grid's coordinate.


@dataclass
class _Sampler:
    mode: _Mode
    padding: _Padding
    aligns_corners: bool
    finds_slopes: bool

    def _brought_inside(self, at: Tensor, size: int, slope: Tensor | None) -> Tensor:
        """Applies the padding to coordinates, and multiplies `slope` by its derivative."""
        if self.padding == _Padding.ZEROS:
            return at
        low, span = (0.0, size - 1) if self.aligns_corners else (-0.5, size)
        if self.padding == _Padding.REFLECTION and span > 0:
            offset = at - low
            phase = offset.abs()
            phase = phase - (phase / (2 * span)).floor() * (2 * span)
            if slope is not None:
                slope.copy_(torch.where((offset < 0) != (phase > span), -slope, slope))
            at = phase.minimum(2 * span - phase) + low
        is_low = ~(at > 0)  # NaN too.
        if slope is not None:
            slope.masked_fill_(is_low | (at >= size - 1), 0)
        return at.clamp_max(size - 1).masked_fill_(is_low, 0)

    def taps(self, coordinates: Tensor, size: int) -> _Taps:
        scale = (size - 1) / 2 if self.aligns_corners else size / 2
        at = (coordinates[:, None] + 1) * scale
        at = at if self.aligns_corners else at - 0.5
        slope = torch.full_like(at, scale) if self.finds_slopes else None
        if self.mode != _Mode.CUBIC:
            at = self._brought_inside(at, size, slope)
        if self.mode == _Mode.NEAREST:
            places, weights, slopes = at.round(), torch.ones_like(at), None
        elif self.mode == _Mode.LINEAR:
            below = at.floor()
            past = at - below
            places, weights = torch.cat([below, below + 1], 1), torch.cat([1 - past, past], 1)
            slopes = None if slope is None else torch.cat([-slope, slope], 1)
        else:
            places = at.floor() + torch.arange(-1, 3, dtype=at.dtype, device=at.device)[:, None]
            weights = cubic_weights((at - places).abs(), _SHARPNESS)
            slopes = None if slope is None else _cubic_slopes(at - places) * slope
            places = self._brought_inside(places, size, None)
        is_outside = ~((places >= 0) & (places <= size - 1))
        return _Taps(places.masked_fill_(is_outside, 0).long(), is_outside, weights, slopes)


def _cubic_slopes(offset: Tensor) -> Tensor:
    distance = offset.abs()
    near = (3 * (_SHARPNESS + 2) * distance - 2 * (_SHARPNESS + 3)) * distance
    slope = torch.where(distance <= 1, near, _SHARPNESS * (distance - 2) * (3 * distance - 4))
    return torch.where(offset < 0, -slope, slope)


class _Corners:
    def __init__(self, sampler: _Sampler, points: Tensor, sizes: Sequence[int]) -> None:
        # The grid has the last dimension's coordinate first.
        self._taps = [
            sampler.taps(each, size)
            for each, size in zip(points.unbind(-1)[::-1], sizes, strict=True)
        ]
        places, is_outside = self._taps[0].places, self._taps[0].is_outside
        for taps, size in zip(self._taps[1:], sizes[1:], strict=True):
            places = taps.places[:, None].add(places[:, :, None], alpha=size).flatten(1, 2)
            is_outside = (is_outside[:, :, None] | taps.is_outside[:, None]).flatten(1, 2)
        self._places, self._is_outside = places, is_outside

    def weights(self, by: int | None = None) -> Tensor:
        """Or their derivatives by the coordinate of one dimension."""
        factors = [
            taps.slopes if dim == by and taps.slopes is not None else taps.weights
            for dim, taps in enumerate(self._taps)
        ]
        product = functools.reduce(lambda x, y: (x[:, :, None] * y[:, None]).flatten(1, 2), factors)
        return product.masked_fill_(self._is_outside, 0)

    def _index(self, planes: Tensor) -> Tensor:
        return self._places.flatten(1)[:, None].expand(-1, planes.shape[1], -1)

    def values_in(self, planes: Tensor) -> Tensor:
        """With the sizes (batch, channels, corners, points)."""
        values = planes.gather(2, self._index(planes)).unflatten(2, self._places.shape[1:])
        return values.masked_fill_(self._is_outside[:, None], 0)

    def add_to(self, planes: Tensor, gradient: Tensor) -> None:
        shares = (gradient * self.weights()[:, None]).masked_fill_(self._is_outside[:, None], 0)
        planes.scatter_add_(2, self._index(planes), shares.flatten(2))


def _require_sound(rank: int, x: Tensor, grid: Tensor, mode: int, padding: int) -> None:
    require(x.dim() == grid.dim() == rank + 2 and x.dtype == grid.dtype)
    require(grid.shape[0] == x.shape[0] and grid.shape[-1] == rank and 0 not in x.shape[2:])
    require(0 <= padding < len(_Padding) and 0 <= mode < len(_Mode) - (rank == 3))


def _corners_in_pieces(
    sampler: _Sampler, x: Tensor, grid: Tensor
) -> Iterator[tuple[slice, slice, _Corners]]:
    """With the piece of the batch and of the points that they belong to."""
    points = grid.flatten(1, -2)
    if x.numel() == 0 or points.numel() == 0:
        return
    # An int64 place, its weight and its mask take the room of four channels.
    cost = _TAP_COUNTS[sampler.mode] ** grid.shape[-1] * (x.shape[1] + 4)
    own = x.numel() + grid.numel() + math.prod(points.shape[:2]) * x.shape[1]
    for batch, some in pieces(points.shape[:2], cost, own):
        yield batch, some, _Corners(sampler, points[batch, some], x.shape[2:])


def _sample(
    rank: int, x: Tensor, grid: Tensor, mode: int, padding: int, aligns_corners: bool
) -> Tensor:
    _require_sound(rank, x, grid, mode, padding)
    sampler = _Sampler(_Mode(mode), _Padding(padding), aligns_corners, finds_slopes=False)
    planes, out = x.flatten(2), x.new_empty(*x.shape[:2], *grid.shape[1:-1])
    for batch, some, corners in _corners_in_pieces(sampler, x, grid):
        values = corners.values_in(planes[batch]).mul_(corners.weights()[:, None])
        out.flatten(2)[batch, :, some].copy_(values.sum(2))
    return out


def _sample_backward(
    rank: int,
    gradient: Tensor,
    x: Tensor,
    grid: Tensor,
    mode: int,
    padding: int,
    aligns_corners: bool,
    is_wanted: list[bool],
) -> tuple[Tensor | None, Tensor]:
    _require_sound(rank, x, grid, mode, padding)
    require(gradient.shape == (*x.shape[:2], *grid.shape[1:-1]) and gradient.dtype == x.dtype)
    finds_slopes = is_wanted[1] and mode != _Mode.NEAREST
    sampler = _Sampler(_Mode(mode), _Padding(padding), aligns_corners, finds_slopes)
    planes, gradient = x.flatten(2), gradient.flatten(2)
    to_x, to_grid = x.new_zeros(x.shape) if is_wanted[0] else None, grid.new_zeros(grid.shape)
    for batch, some, corners in _corners_in_pieces(sampler, x, grid):
        part = gradient[batch, :, None, some]
        if to_x is not None:
            corners.add_to(to_x.flatten(2)[batch], part)
        if finds_slopes:
            to_weights = corners.values_in(planes[batch]).mul_(part).sum(1)
            for dim in range(rank):
                total = (to_weights * corners.weights(by=dim)).sum(1)
                to_grid.flatten(1, -2)[batch, some, -1 - dim].copy_(total)
    return to_x, to_grid


for _rank in (2, 3):
    self_checked(getattr(aten, f"grid_sampler_{_rank}d"))(functools.partial(_sample, _rank))
    self_checked(getattr(aten, f"grid_sampler_{_rank}d_backward"))(
        functools.partial(_sample_backward, _rank)
    )
