"""Sliding windows as views, and work in pieces. Convolution, pooling and sampling share them."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from torch import Tensor

from torch_dipu._compose.book import require

Piece = tuple[slice, ...]

# A temporary may have this many elements, however small the op's own tensors are.
LEAST_PIECE = 1 << 20


def pieces(sizes: Sequence[int], cost: int, own: int) -> Iterator[Piece]:
    """Cuts a block, each of whose places needs `cost` temporary elements, so that a piece needs no
    more than twice the `own` elements of the op."""
    room = max(2 * own, LEAST_PIECE) // max(cost, 1)
    cuts = []
    for size in reversed(sizes):
        step = max(1, min(size, room))
        cuts.append([slice(at, min(at + step, size)) for at in range(0, max(size, 1), step)])
        room //= max(size, 1)
    return itertools.product(*reversed(cuts))


def in_pieces(
    compute: Callable[[Piece], Sequence[Tensor]], sizes: Sequence[int], cost: int, own: int
) -> Sequence[Tensor]:
    """Joins the results for each of `pieces`, which have that piece's sizes."""
    first, *others = pieces(sizes, cost, own)
    if not others:
        return compute(first)
    wholes: list[Tensor] = []
    for piece in (first, *others):
        parts = compute(piece)
        wholes = wholes or [part.new_empty(sizes) for part in parts]
        for whole, part in zip(wholes, parts, strict=True):
            whole[piece].copy_(part)
    return wholes


def for_each_dimension(values: Sequence[int], rank: int) -> list[int]:
    require(len(values) in (1, rank))
    return list(values) * (rank // len(values))


@dataclass(frozen=True)
class Slide:
    """How windows move along one dimension."""

    kernel: int
    stride: int
    padding: int
    dilation: int

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    def count(self, size: int, rounds_up: bool = False) -> int:
        room = size + 2 * self.padding - self.span
        if not rounds_up:
            return room // self.stride + 1
        count = -(-room // self.stride) + 1
        return count - ((count - 1) * self.stride >= size + self.padding)

    def reach(self, count: int) -> int:
        """How many places `count` windows cover, those in the padding included."""
        return (count - 1) * self.stride + self.span


def slides_of(rank: int, *settings: Sequence[int]) -> list[Slide]:
    """Takes the kernel's sizes, the strides, the paddings and the dilations."""
    expanded = [for_each_dimension(each, rank) for each in settings]
    slides = [Slide(*each) for each in zip(*expanded, strict=True)]
    require(all(min(s.kernel, s.stride, s.dilation) > 0 and s.padding >= 0 for s in slides))
    return slides


def padded_sizes(sizes: Sequence[int], slides: Sequence[Slide], counts: Sequence[int]) -> list[int]:
    triples = zip(sizes, slides, counts, strict=True)
    return [max(size + slide.padding, slide.reach(count)) for size, slide, count in triples]


def unpadded(x: Tensor, sizes: Sequence[int], slides: Sequence[Slide]) -> Tensor:
    for dim, (size, slide) in enumerate(zip(sizes, slides, strict=True), -len(slides)):
        x = x.narrow(dim, slide.padding, size)
    return x


def _view_windows(x: Tensor, slides: Sequence[Slide], counts: Sequence[int]) -> Tensor:
    rank = len(slides)
    steps = list(zip(x.stride()[-rank:], slides, strict=True))
    return x.as_strided(
        [*x.shape[:-rank], *(slide.kernel for slide in slides), *counts],
        [
            *x.stride()[:-rank],
            *(step * slide.dilation for step, slide in steps),
            *(step * slide.stride for step, slide in steps),
        ],
    )


def windows_of(x: Tensor, slides: Sequence[Slide], counts: Sequence[int]) -> Tensor:
    """A view of `x`, padded with zeros, with the sizes (*leading, *kernel, *counts)."""
    leading, sizes = x.shape[: -len(slides)], x.shape[-len(slides) :]
    wanted = padded_sizes(sizes, slides, counts)
    if wanted != list(sizes):
        padded = x.new_zeros(*leading, *wanted)
        unpadded(padded, sizes, slides).copy_(x)
        x = padded
    return _view_windows(x, slides, counts)


def _runs_apart(slide: Slide, count: int) -> tuple[int, int]:
    """How many neighbouring places of the kernel never meet, and how many neighbouring windows."""
    common = math.gcd(slide.stride, slide.dilation)
    return min(slide.stride // common, slide.kernel), min(slide.dilation // common, count)


def _add_in_turns(target: Tensor, values: Tensor, dim: int, slides: Sequence[Slide]) -> None:
    """The windows of `target` overlap along `dim`, which is negative, and each turn's do not."""
    places, windows = _runs_apart(slides[dim], values.shape[dim])
    by_places = slides[dim].kernel * windows <= values.shape[dim] * places
    cut = (places, dim - len(slides)) if by_places else (windows, dim)
    for to, part in zip(target.split(*cut), values.split(*cut), strict=True):
        to.add_(part)


def add_windows(padded: Tensor, values: Tensor, slides: Sequence[Slide]) -> None:
    """Adds each element of `values` to the place from which `windows_of` would have taken it.

    It merges one dimension at a time, so a kernel of 7 by 7 takes 14 turns and not 49.
    """
    slides, rank = list(slides), len(slides)

    def overlaps(dim: int) -> bool:
        places, windows = _runs_apart(slides[dim], values.shape[dim])
        return places < slides[dim].kernel and windows < values.shape[dim]

    *others, last = list(filter(overlaps, range(-rank, 0))) or [-1]
    for dim in others:
        sizes = list(values.shape)
        sizes[dim - rank], sizes[dim] = 1, slides[dim].reach(sizes[dim])
        merged = values.new_zeros(sizes)
        steps = list(merged.stride())
        steps[dim - rank] = steps[dim] * slides[dim].dilation
        steps[dim] *= slides[dim].stride
        _add_in_turns(merged.as_strided(values.shape, steps), values, dim, slides)
        values, slides[dim] = merged, Slide(1, 1, 0, 1)
    _add_in_turns(_view_windows(padded, slides, values.shape[-rank:]), values, last, slides)


def sum_of_windows(values: Tensor, sizes: Sequence[int], slides: Sequence[Slide]) -> Tensor:
    """The gradient of `windows_of`."""
    rank = len(slides)
    wanted = padded_sizes(sizes, slides, values.shape[-rank:])
    padded = values.new_zeros(*values.shape[: -2 * rank], *wanted)
    add_windows(padded, values, slides)
    return unpadded(padded, sizes, slides)


def along(vector: Tensor, dim: int) -> Tensor:
    """A view whose first dimension broadcasts against `dim`, which is negative."""
    return vector.view(*vector.shape, *[1] * (-dim - 1))
