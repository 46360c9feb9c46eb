"""Average pooling, plain and adaptive. Both sum along one dimension after another."""

import functools
import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format

from torch_dipu._compose.book import recipe, require
from torch_dipu._compose.recipes.self_checked import finished, widened
from torch_dipu._compose.recipes.windows import (
    Slide,
    along,
    in_pieces,
    slides_of,
    sum_of_windows,
    windows_of,
)

aten = torch.ops.aten
# Below it, float32's error cannot carry the quotient of a number and a half past a whole one.
_LEAST_INEXACT = 1 << 20


def pooling_slides(
    rank: int,
    x: Tensor,
    kernel: list[int],
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    rounds_up: bool,
) -> tuple[list[Slide], list[int]]:
    """The slides, and the number of windows along each."""
    require(x.dim() - rank in (1, 2) and 0 not in x.shape[-rank - 1 :])
    slides = slides_of(rank, kernel, stride or kernel, padding, dilation)
    counts = [s.count(size, rounds_up) for s, size in zip(slides, x.shape[-rank:], strict=True)]
    require(min(counts) > 0 and all(s.padding <= s.kernel // 2 for s in slides))
    return slides, counts


def _window_sizes(
    x: Tensor, slides: Sequence[Slide], counts: Sequence[int], counts_padding: bool
) -> Tensor | int:
    whole, cut = 1, []
    for dim, (slide, count) in enumerate(zip(slides, counts, strict=True), -len(slides)):
        low = 0 if counts_padding else slide.padding
        high = x.shape[dim] + 2 * slide.padding - low
        if low == 0 and slide.reach(count) <= high:
            whole *= slide.kernel
            continue
        starts = torch.arange(0, count * slide.stride, slide.stride, device=x.device)
        cut.append(along((starts + slide.kernel).clamp_max(high) - starts.clamp_min(low), dim))
    return functools.reduce(torch.mul, cut) * whole if cut else whole


def _sliding_sum(x: Tensor, dim: int, slide: Slide, count: int) -> Tensor:
    windows = windows_of(x.movedim(dim, -1), [slide], [count]).mT
    (total,) = in_pieces(
        lambda piece: [windows[piece].sum(-1)], windows.shape[:-1], slide.kernel, x.numel()
    )
    return total.movedim(-1, dim)


def _average_pool(
    rank: int,
    x: Tensor,
    kernel: list[int],
    stride: list[int],
    padding: list[int],
    rounds_up: bool,
    counts_padding: bool,
    divisor: int | None,
) -> Tensor:
    slides, counts = pooling_slides(rank, x, kernel, stride, padding, [1], rounds_up)
    total = x
    for dim in reversed(range(-rank, 0)):
        if slides[dim] != Slide(1, 1, 0, 1):
            total = _sliding_sum(total, dim, slides[dim], counts[dim])
    return total / (divisor or _window_sizes(x, slides, counts, counts_padding))


def _average_pool_backward(
    rank: int,
    gradient: Tensor,
    x: Tensor,
    kernel: list[int],
    stride: list[int],
    padding: list[int],
    rounds_up: bool,
    counts_padding: bool,
    divisor: int | None,
) -> Tensor:
    slides, counts = pooling_slides(rank, x, kernel, stride, padding, [1], rounds_up)
    shares = widened(gradient) / (divisor or _window_sizes(x, slides, counts, counts_padding))
    for dim, slide in enumerate(slides, -rank):
        line = shares.movedim(dim, -1).unsqueeze(-2)
        windows = line.expand(*line.shape[:-2], slide.kernel, counts[dim])
        shares = sum_of_windows(windows, [x.shape[dim]], [slide]).movedim(-1, dim)
    return shares


for _rank in (2, 3):
    recipe(getattr(aten, f"avg_pool{_rank}d"))(functools.partial(_average_pool, _rank))
    recipe(getattr(aten, f"avg_pool{_rank}d_backward"), widens=False)(
        functools.partial(_average_pool_backward, _rank)
    )


def adaptive_bounds(size: int, count: int, device: torch.device) -> tuple[Tensor, Tensor, int]:
    """Where each of `count` windows starts and ends, and the length of the longest."""

    def divided(edges: Tensor, offset: int) -> Tensor:
        if (size + 1) * count < _LEAST_INEXACT:  # A chip may lack the division of integers.
            return ((edges.float() + (offset + 0.5)) / count).long()
        return (edges + offset) // count

    edges = torch.arange(0, (count + 1) * size, size, device=device)
    starts, ends = divided(edges[:-1], 0), divided(edges[1:], count - 1)
    return starts, ends, -(-(size + count - math.gcd(size, count)) // count)


def _adaptive_sum(x: Tensor, dim: int, count: int) -> Tensor:
    size = x.shape[dim]
    if size == count:
        return x
    if size % count == 0:
        return x.unflatten(dim, (count, -1)).sum(dim)
    if count % size == 0:
        return x.repeat_interleave(count // size, dim)
    starts, ends, longest = adaptive_bounds(size, count, x.device)
    places = starts[:, None] + torch.arange(longest, device=x.device)
    windows = x.index_select(dim, places.clamp_max(size - 1).view(-1)).unflatten(dim, places.shape)
    return windows.masked_fill_(along(places >= ends[:, None], dim), 0).sum(dim)


def _adaptive_sums(x: Tensor, counts: Sequence[int]) -> Tensor:
    """Also its own gradient: a place lies in a window just if the window would lie in the place."""
    for dim in sorted(range(-len(counts), 0), key=lambda dim: counts[dim] / x.shape[dim]):
        x = _adaptive_sum(x, dim, counts[dim])
    return x


def _by_adaptive_sizes(pooled: Tensor, sizes: Sequence[int]) -> Tensor:
    whole, uneven = 1, []
    for dim, size in enumerate(sizes, -len(sizes)):
        count = pooled.shape[dim]
        if size % count == 0:
            whole *= size // count
        elif count % size != 0:
            starts, ends, _ = adaptive_bounds(size, count, pooled.device)
            uneven.append(along(ends - starts, dim))
    return pooled / (functools.reduce(torch.mul, uneven) * whole if uneven else whole)


def _adaptive_layout(rank: int, x: Tensor) -> torch.memory_format:
    return suggest_memory_format(x) if rank == 2 else torch.contiguous_format


def _adaptive_average_pool(rank: int, x: Tensor, counts: list[int]) -> Tensor:
    require(len(counts) == rank and x.dim() - rank in (1, 2) and 0 not in x.shape[1:])
    require(min(counts) >= 0)
    if x.numel() == 0 or 0 in counts:
        return x.new_empty(*x.shape[:-rank], *counts)
    means = _by_adaptive_sizes(_adaptive_sums(widened(x), counts), x.shape[-rank:])
    return finished(means, x.dtype, _adaptive_layout(rank, x))


def _adaptive_average_pool_backward(rank: int, gradient: Tensor, x: Tensor) -> Tensor:
    require(x.dim() - rank in (1, 2) and gradient.shape[:-rank] == x.shape[:-rank])
    require(0 not in gradient.shape[1:] and 0 not in x.shape[1:])
    if x.numel() == 0:
        return x.new_empty(x.shape)
    shares = _by_adaptive_sizes(widened(gradient), x.shape[-rank:])
    return finished(_adaptive_sums(shares, x.shape[-rank:]), x.dtype, _adaptive_layout(rank, x))


for _rank in (2, 3):
    recipe(getattr(aten, f"_adaptive_avg_pool{_rank}d"), is_modelled=False)(
        functools.partial(_adaptive_average_pool, _rank)
    )
    recipe(getattr(aten, f"_adaptive_avg_pool{_rank}d_backward"), is_modelled=False)(
        functools.partial(_adaptive_average_pool_backward, _rank)
    )
