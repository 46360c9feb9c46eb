"""Ops that choose elements by a mask, or repeat them by a count."""

import functools

import torch
from torch import Tensor

from torch_dipu._compose import places
from torch_dipu._compose.book import REAL, recipe, require
from torch_dipu._compose.places import INDEX_DTYPES

aten = torch.ops.aten
_choosing = functools.partial(recipe, dtypes=REAL, is_modelled=False)


def _destinations(mask: Tensor) -> tuple[Tensor, Tensor]:
    """Numbers the true elements from 1 and gives the others 0. Also gives how many are true."""
    flags = mask.reshape(-1).long()
    counts = flags.cumsum(0)
    return flags.mul_(counts), counts[-1]


def _coordinates(shape: torch.Size, destinations: Tensor, out: Tensor) -> Tensor:
    """Column-major, as CUDA's are. `out` has a row for each dimension, and a spare first column."""
    for dim, size in enumerate(shape):
        each = places.along(dim, places.counting(size, out), shape).reshape(-1)
        out[dim].scatter_(0, destinations, each)
    return out[:, 1:].clone(memory_format=torch.contiguous_format).t()


def _as_mask(x: Tensor) -> Tensor:
    return x if x.dtype == torch.bool else x != 0


@_choosing(aten.nonzero)
def _nonzero(x: Tensor) -> Tensor:
    if x.numel() == 0:
        return x.new_empty((0, x.dim()), dtype=torch.int64)
    destinations, count = _destinations(_as_mask(x))
    padded = destinations.new_empty(x.dim(), int(count.item()) + 1)
    return _coordinates(x.shape, destinations, padded)


@_choosing(aten.nonzero_static)
def _nonzero_static(x: Tensor, size: int, fill_value: int) -> Tensor:
    require(size >= 0)
    if x.numel() == 0 or x.dim() == 0:
        return x.new_full((x.dim(), size), fill_value, dtype=torch.int64).t()
    destinations, _ = _destinations(_as_mask(x))
    destinations.masked_fill_(destinations > size, 0)
    padded = destinations.new_full((x.dim(), size + 1), fill_value)
    return _coordinates(x.shape, destinations, padded)


@_choosing(aten.masked_select)
def _masked_select(x: Tensor, mask: Tensor) -> Tensor:
    require(mask.dtype == torch.bool)
    x, mask = torch.broadcast_tensors(x, mask)
    if x.numel() == 0:
        return x.new_empty(0)
    destinations, count = _destinations(mask)
    return x.new_empty(int(count.item()) + 1).scatter_(0, destinations, x.reshape(-1))[1:].clone()


@recipe(aten.masked_scatter_, dtypes=REAL)
def _masked_scatter(target: Tensor, mask: Tensor, source: Tensor) -> None:
    require(mask.dtype == torch.bool and source.dtype == target.dtype)
    mask = mask.expand(target.shape)
    if target.numel() == 0 or source.numel() == 0:
        places.assert_below(mask, 1)
        return
    # The gather fails if the source is too short.
    taken = source.reshape(-1).gather(0, _destinations(mask)[0].sub_(1).clamp_(min=0))
    torch.where(mask, taken.view(target.shape), target, out=target)


@recipe(aten.repeat_interleave.Tensor, dtypes=INDEX_DTYPES, is_modelled=False)
def _repeat_interleave(repeats: Tensor, total: int | None) -> Tensor:
    require(repeats.dim() == 1)
    if repeats.numel() == 0:
        return repeats.new_empty(0)
    ends = repeats.cumsum(0)
    if total is None:
        total = int(ends[-1].masked_fill((repeats < 0).any(), -1).item())
    else:
        places.assert_below(repeats, total + 1)
        places.assert_below(ends[-1:] - total, 1)
    require(total >= 0)
    return places.segments_of(ends, total).to(repeats.dtype)
