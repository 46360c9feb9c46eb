"""`cdist` and `pdist`. They take the differences of a piece of the pairs at a time."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from torch_dipu._compose.book import require
from torch_dipu._compose.recipes.self_checked import self_checked
from torch_dipu._compose.recipes.windows import Piece, pieces

aten = torch.ops.aten


def _sizes_of_pairs(x: Tensor, y: Tensor, order: float) -> tuple[int, ...]:
    require(min(x.dim(), y.dim()) >= 2 and x.shape[-1] == y.shape[-1])
    require(x.dtype == y.dtype and order >= 0)
    return (*torch._C._infer_size(x.shape[:-2], y.shape[:-2]), x.shape[-2], y.shape[-2])


def _differences(x: Tensor, y: Tensor, sizes: tuple[int, ...]) -> Iterator[tuple[Piece, Tensor]]:
    if 0 in (*sizes, x.shape[-1]):
        return
    own = x.numel() + y.numel() + math.prod(sizes)
    x, y = x.unsqueeze(-2).expand(*sizes, -1), y.unsqueeze(-3).expand(*sizes, -1)
    for piece in pieces(sizes, x.shape[-1], own):
        yield piece, x[piece] - y[piece]


@self_checked(aten._cdist_forward)
def _distances(x: Tensor, y: Tensor, order: float, mode: int | None = None) -> Tensor:
    require(mode in (None, 0, 1, 2))
    sizes = _sizes_of_pairs(x, y, order)
    out = x.new_empty(sizes) if x.shape[-1] > 0 else x.new_zeros(sizes)
    for piece, differences in _differences(x, y, sizes):
        out[piece].copy_(torch.linalg.vector_norm(differences, order, -1))
    return out


def _slopes(differences: Tensor, distances: Tensor, order: float) -> Tensor:
    if order == 1:
        return differences.sign()
    if order == math.inf:
        return differences.sign() * (differences.abs() == distances)
    if order == 2:
        return (differences / distances).masked_fill_(distances == 0, 0)
    slopes = differences.sign() * (differences.abs() / distances).pow(order - 1)
    return slopes.masked_fill_((differences == 0) | (distances == 0), 0)


@self_checked(aten._cdist_backward)
def _distances_backward(
    gradient: Tensor, x: Tensor, y: Tensor, order: float, distances: Tensor
) -> Tensor:
    sizes = _sizes_of_pairs(x, y, order)
    require(gradient.shape == distances.shape == sizes)
    if x.numel() == 0 or y.numel() == 0:
        return x.new_zeros(x.shape)
    total = x.new_zeros(*sizes[:-1], x.shape[-1])
    for piece, differences in _differences(x, y, sizes) if order > 0 else ():
        slopes = _slopes(differences, distances[piece].unsqueeze(-1), order)
        total[piece[:-1]].add_(slopes.mul_(gradient[piece].unsqueeze(-1)).sum(-2))
    return total


def _places_of_pairs(x: Tensor) -> tuple[Tensor, int]:
    """Each pair's place in pdist's result, and the length of that. The diagonal's is one beyond."""
    require(x.dim() == 2 and x.is_contiguous())
    rows = x.shape[0]
    line = torch.arange(rows, device=x.device)
    first, second = line.minimum(line[:, None]), line.maximum(line[:, None])
    row_starts = (rows - 1 - line).cumsum(0) - rows
    places = row_starts.index_select(0, first.view(-1)).view(rows, rows).add_(second)
    count = rows * (rows - 1) // 2
    places.diagonal().fill_(count)
    return places.view(-1), count


@self_checked(aten._pdist_forward)
def _distances_within(x: Tensor, order: float) -> Tensor:
    places, count = _places_of_pairs(x)
    return x.new_empty(count + 1).scatter_(0, places, _distances(x, x, order).view(-1))[:count]


@self_checked(aten._pdist_backward)
def _distances_within_backward(
    gradient: Tensor, x: Tensor, order: float, distances: Tensor
) -> Tensor:
    places, count = _places_of_pairs(x)
    require(gradient.shape == distances.shape == (count,))

    def square(pairs: Tensor) -> Tensor:
        return torch.cat([pairs, x.new_zeros(1)]).index_select(0, places).view(len(x), len(x))

    return _distances_backward(square(gradient), x, x, order, square(distances))
