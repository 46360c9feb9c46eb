"""`unique` in all its forms. Each waits once, for the number of distinct items, as on CUDA."""

import functools

import torch
from torch import Tensor

from torch_dipu._compose import places
from torch_dipu._compose.book import REAL, recipe, require

aten = torch.ops.aten
_counting = functools.partial(recipe, dtypes=REAL, is_modelled=False)
_Found = tuple[Tensor, Tensor, Tensor]


def _nothing(like: Tensor) -> Tensor:
    return like.new_empty(0, dtype=torch.int64)


def _collect(items: Tensor, groups: Tensor) -> Tensor:
    """One item of each group, which are numbered from 0 without gaps."""
    count = int(groups.amax().item()) + 1
    members = groups.new_empty(count).scatter_(0, groups, places.counting(len(groups), groups))
    return items.index_select(0, members)


def _results(found: Tensor, groups: Tensor, gives_inverse: bool, gives_counts: bool) -> _Found:
    counts = places.tally(groups.view(-1), len(found)) if gives_counts else _nothing(found)
    return found, groups if gives_inverse else _nothing(found), counts


def _of_elements(x: Tensor, only_neighbours: bool, *wanted: bool) -> _Found:
    flat = x.reshape(-1)
    if x.numel() == 0:
        return _results(x.new_empty(0), _nothing(x).view(x.shape), *wanted)
    groups = places.runs_of(flat, 0) if only_neighbours else places.ranks_of(flat, 0)
    return _results(_collect(flat, groups), groups.view(x.shape), *wanted)


def _ranks_of_rows(rows: Tensor) -> Tensor:
    """In dictionary order. Each round joins the ranks of neighbouring columns in pairs."""
    ranks = places.ranks_of(rows, 0)
    while ranks.shape[1] > 1:
        joined, seconds = ranks[:, ::2] * len(rows), ranks[:, 1::2]
        joined[:, : seconds.shape[1]].add_(seconds)
        ranks = places.ranks_of(joined, 0)
    return ranks.view(-1)


def _of_slices(x: Tensor, dim: int, only_neighbours: bool) -> _Found:
    """Like the CPU's kernel, it gives the inverse and the counts even unasked."""
    require(x.dim() > 0)
    slices = x.movedim(places.dim_of(x, dim), 0)
    require(0 not in slices.shape[1:])
    if len(slices) == 0:
        return x.new_empty(x.shape), _nothing(x), _nothing(x)
    rows = slices.reshape(len(slices), -1)
    if only_neighbours:
        groups = places.numbered_runs((rows[1:] != rows[:-1]).any(1), 0)
    else:
        groups = _ranks_of_rows(rows)
    found, inverse, counts = _results(_collect(slices, groups), groups, True, True)
    return found.movedim(0, dim), inverse, counts


@_counting(aten._unique2)
def _unique(x: Tensor, is_sorted: bool, gives_inverse: bool, gives_counts: bool) -> _Found:
    return _of_elements(x, False, gives_inverse, gives_counts)


@_counting(aten._unique)
def _unique_without_counts(x: Tensor, is_sorted: bool, gives_inverse: bool) -> tuple[Tensor, ...]:
    return _of_elements(x, False, gives_inverse, False)[:2]


@_counting(aten.unique_consecutive)
def _consecutive(x: Tensor, gives_inverse: bool, gives_counts: bool, dim: int | None) -> _Found:
    if dim is None or (dim == 0 and x.dim() == 1):
        return _of_elements(x, True, gives_inverse, gives_counts)
    return _of_slices(x, dim, True)


@_counting(aten.unique_dim)
def _unique_slices(x: Tensor, dim: int, *_: bool) -> _Found:
    return _of_slices(x, dim, False)


@_counting(aten.unique_dim_consecutive)
def _consecutive_slices(x: Tensor, dim: int, *_: bool) -> _Found:
    return _of_slices(x, dim, True)
