"""Sorting, and the order statistics that follow from it."""

import functools
import math

import torch
from torch import Tensor

from torch_dipu._compose import basic, places
from torch_dipu._compose.book import NUMBERS, REAL, recipe, require
from torch_dipu._compose.places import dim_of, resized, with_a_dim

aten = torch.ops.aten
_ordering = functools.partial(recipe, dtypes=NUMBERS, widens=False)
_Pair = tuple[Tensor, Tensor]


@_ordering(aten.sort.stable, dtypes=REAL)
def _sort(x: Tensor, is_stable: bool | None, dim: int, descending: bool) -> _Pair:
    dim = dim_of(x, dim)
    order = basic.arg_sort(descending, basic.around(x, dim, dim)).view(x.shape)
    return x.gather(dim, order), order


@_ordering(aten.topk)
def _top_one(x: Tensor, k: int, dim: int, largest: bool, is_sorted: bool) -> _Pair:
    require(k == 1 and largest)  # For `min`, NaN would be the smallest.
    values, indices = x.max(dim, keepdim=True)
    return values, indices


@_ordering(aten.topk)
def _topk(x: Tensor, k: int, dim: int, largest: bool, is_sorted: bool) -> _Pair:
    values, indices = x.sort(dim=dim, descending=largest, stable=True)
    if x.dim() == 0:
        return values, indices
    return values.narrow(dim, 0, k), indices.narrow(dim, 0, k)


class _Sorted:
    """Each lane along one dimension in ascending order, from which an op picks one element."""

    def __init__(self, x: Tensor, dim: int, keeps_dim: bool) -> None:
        self.dim = dim_of(x, dim)
        self.length = with_a_dim(x).shape[self.dim]
        require(self.length > 0)
        self.values, self._order = with_a_dim(x).sort(dim=self.dim, stable=True)
        self._shape = resized(x.shape, self.dim, 1)
        if not keeps_dim or x.dim() == 0:
            del self._shape[self.dim]

    def pick(self, place: Tensor | int) -> _Pair:
        def from_lanes(lanes: Tensor) -> Tensor:
            if isinstance(place, Tensor):
                return lanes.gather(self.dim, place).view(self._shape)
            chosen = lanes.narrow(self.dim, place, 1)
            return chosen.clone(memory_format=torch.contiguous_format).view(self._shape)

        return from_lanes(self.values), from_lanes(self._order)


@_ordering(aten.kthvalue, is_modelled=False)
def _kth_value(x: Tensor, k: int, dim: int, keeps_dim: bool) -> _Pair:
    lanes = _Sorted(x, dim, keeps_dim)
    require(1 <= k <= lanes.length)
    return lanes.pick(k - 1)


def _median_along(skips_nan: bool, x: Tensor, dim: int, keeps_dim: bool) -> _Pair:
    lanes = _Sorted(x, dim, keeps_dim)
    middle = (lanes.length - 1) // 2
    if not x.is_floating_point():
        return lanes.pick(middle)
    is_number = lanes.values == lanes.values  # The NaNs come last.
    if skips_nan:
        every_other = is_number[(*[slice(None)] * lanes.dim, slice(None, None, 2))]
        return lanes.pick(every_other.sum(lanes.dim, keepdim=True).sub_(1).clamp_(min=0))
    first_nan = is_number.sum(lanes.dim, keepdim=True)
    return lanes.pick(first_nan.masked_fill_(first_nan == lanes.length, middle))


def _median(skips_nan: bool, x: Tensor) -> Tensor:
    if x.numel() == 0 and x.is_floating_point():
        return x.new_full((), math.nan)
    return _median_along(skips_nan, x.reshape(-1), 0, False)[0]


for _packet, _skips_nan in [(aten.median, False), (aten.nanmedian, True)]:
    _ordering(_packet.default, is_modelled=False)(functools.partial(_median, _skips_nan))
    _ordering(_packet.dim, is_modelled=False)(functools.partial(_median_along, _skips_nan))


@_ordering(aten.mode, dtypes=REAL, is_modelled=False)
def _mode(x: Tensor, dim: int, keeps_dim: bool) -> _Pair:
    """The least of the most frequent values, and its last place."""
    lanes = _Sorted(x, dim, keeps_dim)
    counts = places.tally(places.runs_of(lanes.values, lanes.dim), lanes.length, lanes.dim)
    longest = counts.argmax(lanes.dim, keepdim=True)
    return lanes.pick(counts.cumsum(lanes.dim).gather(lanes.dim, longest) - 1)
