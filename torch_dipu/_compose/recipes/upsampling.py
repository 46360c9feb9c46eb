"""The modes of `interpolate`. Each resizes one dimension after another.

Along a dimension, an element of the result is a weighted sum of a few *taps* of the input. The
gradient adds each weighted element back to those taps.
"""

import functools
import math
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from torch_dipu._compose.book import FLOATS, recipe
from torch_dipu._compose.recipes.windows import along

aten = torch.ops.aten


def _in_float32(number: float) -> float:
    return struct.unpack("f", struct.pack("f", number))[0]


@dataclass(frozen=True)
class _Resize:
    """One dimension's."""

    size: int
    count: int
    factor: float | None
    aligns_corners: bool
    rank: int
    dtype: torch.dtype
    device: torch.device

    def step(self, dtype: torch.dtype) -> float:
        """How far the input moves for each element of the result, rounded as PyTorch rounds it."""
        if self.aligns_corners:
            step = (self.size - 1) / (self.count - 1) if self.count > 1 else 0.0
        else:
            step = 1 / self.factor if self.factor and self.factor > 0 else self.size / self.count
        return step if dtype == torch.float64 else _in_float32(step)

    def line(self, first: float, length: int, dtype: torch.dtype | None = None) -> Tensor:
        return torch.arange(first, first + length, dtype=dtype or self.dtype, device=self.device)

    def sources(self) -> Tensor:
        """Where each element of the result lies in the input."""
        if self.aligns_corners:
            return self.line(0, self.count) * self.step(self.dtype)
        return self.line(0.5, self.count) * self.step(self.dtype) - 0.5


@dataclass(frozen=True)
class _Taps:
    places: Tensor  # Of the sizes (taps, count), like the others.
    weights: Tensor | None = None
    is_unused: Tensor | None = None  # A weight of 0 would let a NaN through.

    def weighted(self, values: Tensor, dim: int) -> Tensor:
        if self.weights is not None:
            values = values * along(self.weights, dim)
        if self.is_unused is not None:
            values.masked_fill_(along(self.is_unused, dim), 0)
        return values


# A mode gives taps, or how many times each element is just repeated.
_Mode = Callable[[_Resize], _Taps | int]


def _nearest(offset: float, resize: _Resize) -> _Taps | int:
    step = resize.step(torch.float32)
    times, rest = divmod(resize.count, resize.size)
    # Two dimensions ignore the factor if the size stays or doubles.
    ignores_factor = offset == 0 and resize.rank == 2 and times <= 2
    if rest == 0 and (ignores_factor or 1 <= step * times < 1 + 2**-23):
        return times
    sources = resize.line(offset, resize.count, torch.float32) * step
    return _Taps(sources.long().clamp_max(resize.size - 1)[None])


def _linear(resize: _Resize) -> _Taps | int:
    if resize.size == resize.count:
        return 1
    sources = resize.sources().clamp(0, resize.size - 1)
    below = sources.floor()
    places = (below + resize.line(0, 2)[:, None]).clamp_max(resize.size - 1).long()
    past = sources - below
    return _Taps(places, torch.stack([1 - past, past]))


def cubic_weights(distance: Tensor, sharpness: float) -> Tensor:
    """Keys's kernel, for distances from 0 to 2."""
    near = ((sharpness + 2) * distance - (sharpness + 3)) * distance * distance + 1
    beyond = distance - 2
    return torch.where(distance <= 1, near, sharpness * (distance - 1) * beyond * beyond)


def _cubic(resize: _Resize) -> _Taps:
    sources = resize.sources()
    places = sources.floor() + resize.line(-1, 4)[:, None]
    weights = cubic_weights((places - sources).abs(), -0.75)
    return _Taps(places.clamp(0, resize.size - 1).long(), weights)


def _lanczos_weights(distance: Tensor) -> Tensor:
    return torch.sinc(distance) * torch.sinc(distance / 3)


def _antialiased(radius: int, kernel: Callable[[Tensor], Tensor], resize: _Resize) -> _Taps | int:
    if resize.size == resize.count:
        return 1
    step = resize.step(resize.dtype)
    width = max(step, 1.0)
    support = radius * width
    centres = resize.line(0.5, resize.count) * step
    starts = (centres + (0.5 - support)).floor().clamp_min(0)
    ends = (centres + (0.5 + support)).floor().clamp_max(resize.size)
    places = starts + resize.line(0, min(math.ceil(2 * support) + 1, resize.size))[:, None]
    is_unused = places >= ends
    distances = ((places - centres + 0.5).abs() / width).clamp_max(radius)
    weights = kernel(distances).masked_fill_(is_unused, 0)
    totals = weights.sum(0)
    weights = weights / totals.masked_fill_(totals == 0, 1)
    return _Taps(places.clamp_max(resize.size - 1).long(), weights, is_unused)


def _taps_by_dimension(
    mode: _Mode, like: Tensor, sizes: Sequence[int], counts: Sequence[int], settings: Sequence[Any]
) -> list[tuple[int, _Taps | int]]:
    """Those that shrink come first, which keeps what lies between the steps small."""
    rank = len(counts)
    aligns_corners = len(settings) > rank and settings[0]
    resizes = [
        _Resize(size, count, factor, aligns_corners, rank, like.dtype, like.device)
        for size, count, factor in zip(sizes[2:], counts, settings[-rank:], strict=True)
    ]
    taps = {each: mode(each) for each in dict.fromkeys(resizes)}
    order = sorted(range(-rank, 0), key=lambda dim: counts[dim] / sizes[dim])
    return [(dim, taps[resizes[dim]]) for dim in order]


def _upsample(mode: _Mode, x: Tensor, counts: list[int], *settings: Any) -> Tensor:
    repeats = [1] * x.dim()
    for dim, taps in _taps_by_dimension(mode, x, x.shape, counts, settings):
        if isinstance(taps, int):
            repeats[dim] = taps
            continue
        x = x.index_select(dim, taps.places.view(-1))
        if taps.weights is not None:
            x = taps.weighted(x.unflatten(dim, taps.places.shape), dim).sum(dim - 1)
    sizes = [size * times for size, times in zip(x.shape, repeats, strict=True)]
    for dim in reversed(range(2, x.dim())):
        x = x.unsqueeze(dim + 1)
        x = x.expand(*x.shape[: dim + 1], repeats[dim], *x.shape[dim + 2 :])
    return x.reshape(sizes)


def _upsample_backward(
    mode: _Mode, gradient: Tensor, counts: list[int], sizes: list[int], *settings: Any
) -> Tensor:
    for dim, taps in reversed(_taps_by_dimension(mode, gradient, sizes, counts, settings)):
        if isinstance(taps, int):
            gradient = gradient.unflatten(dim, (-1, taps)).sum(dim) if taps > 1 else gradient
            continue
        shares = taps.weighted(gradient.unsqueeze(dim - 1), dim).flatten(dim - 1, dim)
        shape = list(gradient.shape)
        shape[dim] = sizes[dim]
        places = along(taps.places.view(-1), dim).expand(shares.shape)
        gradient = gradient.new_zeros(shape).scatter_add_(dim, places, shares)
    return gradient


_MODES: dict[str, _Mode] = {
    "upsample_linear1d": _linear,
    "upsample_bilinear2d": _linear,
    "upsample_trilinear3d": _linear,
    "upsample_bicubic2d": _cubic,
    "_upsample_bilinear2d_aa": functools.partial(_antialiased, 1, lambda distance: 1 - distance),
    "_upsample_bicubic2d_aa": functools.partial(
        _antialiased, 2, functools.partial(cubic_weights, sharpness=-0.5)
    ),
    "_upsample_lanczos2d_aa": functools.partial(_antialiased, 3, _lanczos_weights),
    **{f"upsample_nearest{rank}d": functools.partial(_nearest, 0) for rank in (1, 2, 3)},
    **{f"_upsample_nearest_exact{rank}d": functools.partial(_nearest, 0.5) for rank in (1, 2, 3)},
}
for _name, _mode in _MODES.items():
    if hasattr(aten, _name):  # Lanczos's is not in all releases.
        _options = {"dtypes": FLOATS | {torch.uint8}, "widens": False} if "nearest" in _name else {}
        recipe(getattr(aten, _name), **_options)(functools.partial(_upsample, _mode))
        recipe(getattr(aten, f"{_name}_backward"))(functools.partial(_upsample_backward, _mode))
