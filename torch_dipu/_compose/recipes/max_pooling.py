"""Max pooling: plain, adaptive and fractional.

The kinds differ only in their *coordinates*: for each dimension, an int64 tensor whose last two
dimensions are the windows and their places. A window that is cut short repeats a place.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format

from torch_dipu._compose.book import NUMBERS, recipe, require
from torch_dipu._compose.recipes.average_pooling import adaptive_bounds, pooling_slides
from torch_dipu._compose.recipes.self_checked import finished, wide_dtype
from torch_dipu._compose.recipes.windows import Piece, Slide, in_pieces

aten = torch.ops.aten


def _greatest(x: Tensor, coordinates: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """Each window's maximum and its place in the plane. Coordinates may have one row for each
    plane, as their first dimension."""
    rank = len(coordinates)
    planes = x.reshape(-1, math.prod(x.shape[-rank:]))
    counts = [each.shape[-2] for each in coordinates]

    def compute(piece: Piece) -> tuple[Tensor, Tensor]:
        rows = planes[piece[0]]
        places = None
        for dim, each in enumerate(coordinates):
            each = each[piece[0]] if each.dim() == 3 else each[None]
            each = each[:, piece[1 + dim]]
            sizes = [each.shape[0], *[1] * (2 * rank)]
            sizes[1 + dim], sizes[1 + rank + dim] = each.shape[1:]
            each = each.view(sizes)
            places = each if places is None else each.add(places, alpha=x.shape[dim - rank])
        assert places is not None
        places = places.flatten(1 + rank)
        places = places.expand(rows.shape[0], *places.shape[1:])
        values, which = rows.gather(1, places.flatten(1)).view(places.shape).max(-1, keepdim=True)
        return values[..., 0], places.gather(-1, which)[..., 0]

    cost = math.prod(each.shape[-1] for each in coordinates)
    values, places = in_pieces(compute, [planes.shape[0], *counts], cost, x.numel())
    sizes = (*x.shape[:-rank], *counts)
    return values.view(sizes), places.view(sizes)


def _sliding_coordinates(x: Tensor, size: int, slide: Slide, count: int) -> Tensor:
    reach, step = slide.reach(count), slide.dilation
    require(step <= size or slide.padding == 0, "windows that hold only padding")
    line = torch.arange(-slide.padding, reach - slide.padding, device=x.device)
    for end in range(slide.padding, 0, -step):
        line[:end].add_(step)
    for start in range(slide.padding + size, reach, step):
        line[start:].sub_(step)
    return line.as_strided((count, slide.kernel), (slide.stride, step))


def _max_pool(
    rank: int,
    x: Tensor,
    kernel: list[int],
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    rounds_up: bool,
) -> tuple[Tensor, Tensor]:
    slides, counts = pooling_slides(rank, x, kernel, stride, padding, dilation, rounds_up)
    settings = list(zip(x.shape[-rank:], slides, counts, strict=True))
    made = {each: _sliding_coordinates(x, *each) for each in dict.fromkeys(settings)}
    return _greatest(x, [made[each] for each in settings])


recipe(aten.max_pool2d_with_indices, dtypes=NUMBERS, widens=False)(functools.partial(_max_pool, 2))


def _volume_layout(x: Tensor) -> torch.memory_format:
    return suggest_memory_format(x) if x.dim() == 5 else torch.contiguous_format


@recipe(aten.max_pool3d_with_indices, dtypes=NUMBERS, is_modelled=False)
def _max_pool3d(x: Tensor, *settings: Any) -> tuple[Tensor, ...]:
    results = _max_pool(3, x, *settings)
    return tuple(finished(each, each.dtype, _volume_layout(x)) for each in results)


@recipe(aten.adaptive_max_pool2d, aten.adaptive_max_pool3d, widens=False)
def _adaptive_max_pool(x: Tensor, counts: list[int]) -> tuple[Tensor, Tensor]:
    coordinates = []
    for size, count in zip(x.shape[-len(counts) :], counts, strict=True):
        starts, ends, longest = adaptive_bounds(size, count, x.device)
        places = starts[:, None] + torch.arange(longest, device=x.device)
        coordinates.append(places.minimum(ends[:, None] - 1))
    return _greatest(x, coordinates)


@recipe(aten.fractional_max_pool2d, aten.fractional_max_pool3d, widens=False)
def _fractional_max_pool(
    x: Tensor, kernel: list[int], counts: list[int], samples: Tensor
) -> tuple[Tensor, Tensor]:
    rank = len(kernel)
    batch = x.shape[0] if x.dim() == rank + 2 else 1
    require(samples.dtype == x.dtype and samples.shape[1:] == (x.shape[-rank - 1], rank))
    require(samples.shape[0] >= batch)
    samples = samples[:batch].flatten(0, 1).to(wide_dtype(x.dtype))
    # Two dimensions have the width's sample first, and three have it last.
    columns = samples.split(1, 1)[:: -1 if rank == 2 else 1]
    coordinates = []
    for size, length, count, sample in zip(x.shape[-rank:], kernel, counts, columns, strict=True):
        require(count + length - 1 <= size)
        step = (size - length) / max(count - 1, 1)
        shifted = ((torch.arange(count, device=x.device) + sample) * step).long()
        starts = shifted - shifted[:, :1]
        starts[:, -1].fill_(size - length)
        coordinates.append(starts[..., None] + torch.arange(length, device=x.device))
    return _greatest(x, coordinates)


def _to_maxima(rank: int, gradient: Tensor, x: Tensor, *rest: Any) -> Tensor:
    places = rest[-1]
    require(places.dtype == torch.int64 and places.shape == gradient.shape)
    require(gradient.shape[:-rank] == x.shape[:-rank])
    total = gradient.new_zeros(x.shape, dtype=wide_dtype(x.dtype))
    values = gradient.flatten(-rank).to(total.dtype)
    total.flatten(-rank).scatter_add_(-1, places.flatten(-rank), values)
    return total


recipe(
    aten.max_pool2d_with_indices_backward,
    aten.adaptive_max_pool2d_backward,
    aten.fractional_max_pool2d_backward,
    widens=False,
)(functools.partial(_to_maxima, 2))
recipe(aten.adaptive_max_pool3d_backward, widens=False)(functools.partial(_to_maxima, 3))


@recipe(aten.max_pool3d_with_indices_backward, is_modelled=False)
def _max_pool3d_backward(gradient: Tensor, x: Tensor, *rest: Any) -> Tensor:
    _, counts = pooling_slides(3, x, *rest[:-1])
    require(list(gradient.shape[-3:]) == counts)
    return finished(_to_maxima(3, gradient, x, *rest), x.dtype, _volume_layout(x))


@recipe(aten.fractional_max_pool3d_backward, is_modelled=False)
def _fractional_max_pool3d_backward(
    gradient: Tensor, x: Tensor, _kernel: list[int], counts: list[int], places: Tensor
) -> Tensor:
    require(x.dim() in (4, 5) and list(gradient.shape[-3:]) == counts)
    return finished(_to_maxima(3, gradient, x, places), x.dtype)
