"""`segment_reduce` and its gradient."""

import math

import torch
from torch import Tensor

from torch_dipu._compose import places
from torch_dipu._compose.book import recipe, require
from torch_dipu._compose.places import INDEX_DTYPES, resized

aten = torch.ops.aten
_OF_NOTHING = {"sum": 0, "mean": 0, "prod": 1, "amax": -math.inf, "amin": math.inf}


def _reduction(name: str) -> str:
    name = {"max": "amax", "min": "amin"}.get(name, name)
    require(name in _OF_NOTHING)
    return name


class _Segments:
    """Numbers them from 1, with one more at either end for the elements outside all of them."""

    def __init__(self, x: Tensor, lengths: Tensor | None, offsets: Tensor | None, dim: int) -> None:
        given = offsets if offsets is not None else lengths
        if given is None:
            raise NotImplementedError("Its recipe needs lengths or offsets.")
        self._dim = dim = places.dim_of(x, dim)
        require(given.dtype in INDEX_DTYPES and given.dim() == dim + 1 <= x.dim())
        require(given.shape[:-1] == x.shape[:dim])
        if offsets is None:
            offsets = given.new_zeros(resized(given.shape, dim, given.shape[-1] + 1))
            offsets[..., 1:].copy_(given.cumsum(-1))
        self._count = offsets.shape[-1] - 1
        require(self._count >= 0)
        each_row = (..., *[None] * (x.dim() - dim - 1))
        self.lengths = (offsets[..., 1:] - offsets[..., :-1])[each_row]
        self.shape = resized(x.shape, dim, self._count)
        self._index = places.segments_of(offsets, x.shape[dim])[each_row].expand(x.shape)

    def _padded(self, like: Tensor, value: float) -> Tensor:
        return like.new_full(resized(self.shape, self._dim, self._count + 2), value)

    def reduce(self, x: Tensor, how: str, initial: float) -> Tensor:
        totals = self._padded(x, initial).scatter_reduce_(self._dim, self._index, x, how)
        return totals.narrow(self._dim, 1, self._count)

    def spread(self, totals: Tensor) -> Tensor:
        """Gives each element the value of its segment, or else 0."""
        padded = self._padded(totals, 0)
        padded.narrow(self._dim, 1, self._count).copy_(totals)
        return padded.gather(self._dim, self._index)

    def count_others(self, flags: Tensor) -> Tensor:
        ones = flags.long()
        return self.spread(self.reduce(ones, "sum", 0)) - ones


@recipe(aten.segment_reduce, is_modelled=False)
def _segment_reduce(
    x: Tensor,
    how: str,
    lengths: Tensor | None,
    indices: Tensor | None,
    offsets: Tensor | None,
    dim: int,
    is_unsafe: bool,
    initial: float | None,
) -> Tensor:
    require(indices is None)
    how = _reduction(how)
    if offsets is None and lengths is not None and not is_unsafe:  # CUDA waits for this too.
        require(((lengths >= 0).all() & (lengths.sum(-1) == x.shape[dim]).all()).item())
    segments = _Segments(x, lengths, offsets, dim)
    start = _OF_NOTHING[how] if initial is None else initial
    totals = segments.reduce(x.to(places.wide_dtype(x)), how.replace("mean", "sum"), start)
    if how == "mean":
        totals = totals / (segments.lengths if initial is None else segments.lengths.clamp(min=1))
    return totals.to(x.dtype, memory_format=torch.contiguous_format, copy=True)


def _product_of_others(segments: _Segments, x: Tensor, totals: Tensor, initial: float) -> Tensor:
    is_zero, is_nan = x == 0, x != x
    cannot_divide = is_zero | is_nan
    others = segments.spread(segments.reduce(x.masked_fill(cannot_divide, 1), "prod", initial))
    others.masked_fill_(segments.count_others(is_zero) > 0, 0)
    others.masked_fill_(segments.count_others(is_nan) > 0, math.nan)
    return torch.where(cannot_divide, others, segments.spread(totals) / x)


@recipe(aten._segment_reduce_backward, is_modelled=False)
def _segment_backward(
    gradient: Tensor,
    totals: Tensor,
    x: Tensor,
    how: str,
    lengths: Tensor | None,
    offsets: Tensor | None,
    dim: int,
    initial: float | None,
) -> Tensor:
    how, segments = _reduction(how), _Segments(x, lengths, offsets, dim)
    require(list(gradient.shape) == list(totals.shape) == segments.shape)
    gradient = gradient.to(places.wide_dtype(x))
    out = segments.spread(gradient / segments.lengths if how == "mean" else gradient)
    if how == "prod":
        start = 1 if initial is None else initial
        out *= _product_of_others(segments, x.to(out.dtype), totals, start)
    elif how in ("amax", "amin"):
        is_extreme = (x == segments.spread(totals)) | (x != x)
        ties = segments.count_others(is_extreme).clamp_(min=0) + 1
        # PyTorch's kernels share only a positive gradient among ties.
        out = torch.where(out > 0, out / ties, out).masked_fill_(~is_extreme, 0)
    return out.to(x.dtype).contiguous()
