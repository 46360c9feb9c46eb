"""Ops that move elements by a fixed pattern."""

import functools

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format

from torch_dipu._compose import forms, places
from torch_dipu._compose.book import NUMBERS, recipe, require
from torch_dipu._compose.decompositions import take_from_pytorch
from torch_dipu._compose.places import MOVABLE, dim_of, resized

aten = torch.ops.aten
_moving = functools.partial(recipe, dtypes=MOVABLE, widens=False)

take_from_pytorch(aten.narrow_copy, dtypes=MOVABLE, is_modelled=False)


@_moving(aten.cat, mixes=True, fills=True)
def _cat(parts: list[Tensor], dim: int, *, out: Tensor) -> None:
    start = 0
    for part in parts:
        if part.numel() > 0:
            require(not part.is_cpu)
            out.narrow(dim, start, part.shape[dim]).copy_(part)
            start += part.shape[dim]


@_moving(aten._stack, mixes=True, is_modelled=False)
def _stack(parts: list[Tensor], dim: int) -> Tensor:
    return torch.stack(parts, dim)


@_moving(aten.flip, is_modelled=False)
def _flip(x: Tensor, dims: list[int]) -> Tensor:
    distinct = {dim_of(x, dim) for dim in dims}
    require(len(distinct) == len(dims))
    flipped = x
    for dim in sorted(distinct):
        if x.numel() > 1 and x.shape[dim] > 1:
            backwards = torch.arange(x.shape[dim] - 1, -1, -1, device=x.device)
            flipped = flipped.index_select(dim, backwards)
    return forms.settled(flipped, torch.empty_like(x, device="meta"), [x], x.device)


@_moving(aten.roll, is_modelled=False)
def _roll(x: Tensor, shifts: list[int], dims: list[int]) -> Tensor:
    require(len(shifts) == max(len(dims), 1) and (x.dim() > 0 or not dims))
    if x.numel() == 0:
        return torch.empty_like(x)
    rolled = x if dims else x.reshape(-1)
    for shift, dim in zip(shifts, dims or [0], strict=True):
        size = rolled.shape[dim_of(rolled, dim)]
        if shift % size != 0:
            head, tail = rolled.split([size - shift % size, shift % size], dim)
            rolled = torch.cat([tail, head], dim)
    return rolled.contiguous().view(x.shape)


def _triangle(is_lower: bool, x: Tensor, diagonal: int, *, out: Tensor) -> None:
    rows, columns = x.shape[-2:]
    diagonal = max(-rows, min(diagonal, columns))
    edge = torch.arange(diagonal, diagonal + rows, device=x.device).unsqueeze(1)
    column = places.counting(columns, x)
    torch.where(column <= edge if is_lower else column >= edge, x, x.new_zeros(()), out=out)


_moving(aten.tril, fills=True)(functools.partial(_triangle, True))
_moving(aten.triu, fills=True)(functools.partial(_triangle, False))


@_moving(aten.channel_shuffle, aten.native_channel_shuffle, is_modelled=False)
def _channel_shuffle(x: Tensor, groups: int) -> Tensor:
    require(x.dim() > 2 and groups > 0 and x.shape[1] % groups == 0)
    out = torch.empty_like(x, memory_format=suggest_memory_format(x))
    members = x.shape[1] // groups
    out.unflatten(1, (members, groups)).copy_(x.unflatten(1, (groups, members)).transpose(1, 2))
    return out


def _summed_into(gradient: Tensor, dim: int, sources: Tensor, size: int) -> Tensor:
    """The gradient of `index_select(dim, sources)`, in float32 for 16 bits."""
    wide = gradient.to(places.wide_dtype(gradient))
    return wide.new_zeros(resized(wide.shape, dim, size)).index_add_(dim, sources, wide)


@_moving(aten.unfold_backward, is_modelled=False)
def _unfold_backward(gradient: Tensor, shape: list[int], dim: int, size: int, step: int) -> Tensor:
    require(step > 0)
    if step >= size or gradient.numel() == 0:
        out = gradient.new_zeros(shape)
        windows = out.unfold(dim, size, step)
        require(windows.shape == gradient.shape)
        windows.copy_(gradient)
        return out
    require(-len(shape) <= dim < len(shape) == gradient.dim() - 1)
    dim %= len(shape)
    sources = places.counting(shape[dim], gradient).unfold(0, size, step)
    require(list(gradient.shape) == [*resized(shape, dim, len(sources)), size])
    in_a_row = gradient.movedim(-1, dim + 1).flatten(dim, dim + 1)
    return _summed_into(in_a_row, dim, sources.flatten(), shape[dim]).to(gradient.dtype)


def _padded_dims(x: Tensor, padding: list[int], rank: int, reflects: bool) -> dict[int, range]:
    """By dimension, the places of the result as seen from the input."""
    require(len(padding) == 2 * rank and x.dim() in (rank + 1, rank + 2))
    require(0 not in x.shape[-rank - 1 :])
    padded = {}
    for back, (before, after) in enumerate(zip(padding[::2], padding[1::2], strict=True)):
        dim = x.dim() - 1 - back
        size = x.shape[dim]
        require(size + before + after > 0 and not (reflects and max(before, after) >= size))
        if before != 0 or after != 0:
            padded[dim] = range(-before, size + after)
    return padded


def _sources_of(reach: range, size: int, reflects: bool, device: torch.device) -> Tensor:
    straight = torch.arange(reach.start, reach.stop, device=device)
    if reflects:
        return torch.minimum(straight.abs(), 2 * (size - 1) - straight)
    return straight.clamp_(0, size - 1)


def _pad(rank: int, reflects: bool, x: Tensor, padding: list[int]) -> Tensor:
    for dim, reach in _padded_dims(x, padding, rank, reflects).items():
        x = x.index_select(dim, _sources_of(reach, x.shape[dim], reflects, x.device))
    return x.contiguous()


def _pad_backward(
    rank: int, reflects: bool, gradient: Tensor, x: Tensor, padding: list[int]
) -> Tensor:
    padded = _padded_dims(x, padding, rank, reflects)
    shape = [len(padded.get(dim, range(size))) for dim, size in enumerate(x.shape)]
    require(list(gradient.shape) == shape and gradient.dtype == x.dtype)
    for dim, reach in padded.items():
        sources = _sources_of(reach, x.shape[dim], reflects, x.device)
        gradient = _summed_into(gradient, dim, sources, x.shape[dim])
    return gradient.to(x.dtype).contiguous()


for _kind in ("reflection", "replication"):
    for _rank in (1, 2, 3):
        _name, _reflects = f"{_kind}_pad{_rank}d", _kind == "reflection"
        recipe(getattr(aten, _name), dtypes=NUMBERS, is_modelled=False)(
            functools.partial(_pad, _rank, _reflects)
        )
        recipe(getattr(aten, f"{_name}_backward"), is_modelled=False)(
            functools.partial(_pad_backward, _rank, _reflects)
        )
