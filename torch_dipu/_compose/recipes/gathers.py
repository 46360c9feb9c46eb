"""Reads by index, and the advanced indexing of `x[indices]` in both directions."""

import functools
import math

import torch
from torch import Tensor

from torch_dipu import _C
from torch_dipu._compose import basic, places
from torch_dipu._compose.book import NARROW, recipe, require
from torch_dipu._compose.places import INDEX_DTYPES, MOVABLE, dim_of, with_a_dim

aten = torch.ops.aten
_reading = functools.partial(recipe, dtypes=MOVABLE, widens=False)
_Indices = list[Tensor | None]


@_reading(aten.gather)
def _gather(table: Tensor, dim: int, index: Tensor, has_sparse_gradient: bool) -> Tensor:
    require(table.numel() > 0)
    wide = with_a_dim(places.unrepeated(index).long().expand(index.shape))
    dim, table = dim_of(table, dim), with_a_dim(table)
    if table.is_complex():
        parts = torch.view_as_real(table).gather(dim, places.for_both_parts(wide))
        return torch.view_as_complex(parts).view(index.shape)
    return basic.gather(table, dim, wide).view(index.shape)


@_reading(aten.index_select, is_modelled=False)
def _index_select(table: Tensor, dim: int, index: Tensor) -> Tensor:
    require(index.dtype in INDEX_DTYPES and index.dim() <= 1)
    dim = dim_of(table, dim)
    if table.dim() == 0:
        require(index.numel() == 1)
        return table.gather(0, index.long().reshape(()))
    if table.numel() == 0 and index.numel() > 0:
        places.assert_below(index, table.shape[dim])
    return table.gather(dim, places.along(dim, index, table.shape))


@_reading(aten.take, is_modelled=False)
def _take(table: Tensor, index: Tensor) -> Tensor:
    require(index.dtype == torch.int64)
    flat = places.wrapped(index, table.numel()).reshape(-1)
    return table.reshape(-1).gather(0, flat).view(index.shape)


class _Selection:
    """`table[indices]` for integer indices, as a gather or scatter on a view of the table."""

    def __init__(self, table: Tensor, indices: _Indices) -> None:
        given = {dim: index for dim, index in enumerate(indices) if index is not None}
        require(given and len(indices) <= table.dim())
        require(all(each.dtype in INDEX_DTYPES and not each.is_cpu for each in given.values()))
        self._table, self._given = table, given
        self._chosen = functools.reduce(torch._C._infer_size, (i.shape for i in given.values()))
        require(0 in self._chosen or all(table.shape[dim] > 0 for dim in given))
        # The indices' dimensions stay in place if they are neighbours, and else come first.
        self._first = min(given) if max(given) - min(given) < len(given) else 0
        self._kept = [dim for dim in range(table.dim()) if dim not in given]
        self.shape = self._around([table.shape[dim] for dim in self._kept], *self._chosen)

    def _around(self, kept: list[int], *middle: int) -> list[int]:
        return [*kept[: self._first], *middle, *kept[self._first :]]

    def _offsets(self, unit: int) -> Tensor:
        """Where the chosen slices start in memory, in steps of `unit` elements."""
        terms = []
        for dim, given in self._given.items():
            size, steps = self._table.shape[dim], self._table.stride(dim) // unit
            index = places.wrapped(given, size)
            if len(self._given) > 1 or steps != 1:  # Else the gather or scatter checks it.
                places.assert_below(index, size)
            terms.append(index if steps == 1 else index * steps)
        return functools.reduce(torch.add, terms)

    def along_one_dim(self) -> tuple[Tensor, int, Tensor]:
        """The view, the dimension, and an index whose elements are in the order of `shape`."""
        sizes, strides = self._table.shape, self._table.stride()
        unit = math.gcd(*(strides[dim] for dim in self._given if sizes[dim] > 1)) or 1
        span = 1 + sum((sizes[dim] - 1) * strides[dim] // unit for dim in self._given)
        if span <= math.prod(sizes[dim] for dim in self._given):
            view = self._table.as_strided(
                self._around([sizes[dim] for dim in self._kept], span),
                self._around([strides[dim] for dim in self._kept], unit),
            )
            return view, self._first, places.along(self._first, self._offsets(unit), view.shape)
        # Other elements lie between the slices, so each element gets an index of its own.
        offsets = self._offsets(1).reshape(self._around([1] * len(self._kept), -1))
        for place, dim in enumerate(self._kept):
            steps = places.counting(sizes[dim], offsets) * strides[dim]
            offsets = offsets + places.along(place + (place >= self._first), steps, offsets.shape)
        span = 1 + sum((size - 1) * stride for size, stride in zip(sizes, strides, strict=True))
        return self._table.as_strided([span], [1]), 0, offsets.reshape(-1)


def _is_plain(indices: _Indices) -> bool:
    return all(each is None or not (each.dtype == torch.bool or each.is_cpu) for each in indices)


def _as_integers_on_device(table: Tensor, indices: _Indices) -> _Indices:
    integers: _Indices = []
    for index in indices:
        if index is None or index.dtype != torch.bool:
            integers.append(index)
            continue
        covered = table.shape[len(integers) : len(integers) + index.dim()]
        require(index.dim() > 0 and index.shape == covered)
        integers += index.nonzero().unbind(1)
    return [each if each is None else _on_device_of(table, each) for each in integers]


def _on_device_of(table: Tensor, x: Tensor) -> Tensor:
    if x.is_cpu and x.dim() == 0:
        return table.new_empty((), dtype=x.dtype).fill_(x)
    if x.is_cpu:
        _C.keep_recipe()  # CUDA uploads it too.
    return x.to(table.device)


@_reading(aten.index.Tensor, is_modelled=False)
def _index_by_masks(table: Tensor, indices: _Indices) -> Tensor:
    require(not _is_plain(indices) and not table.is_cpu)
    result: Tensor = aten.index.Tensor(table, _as_integers_on_device(table, indices))
    return result


@_reading(aten.index.Tensor)
def _index(table: Tensor, indices: _Indices) -> Tensor:
    selection = _Selection(table, indices)
    view, dim, index = selection.along_one_dim()
    return view.gather(dim, index).view(selection.shape)


def _as_one_mask(table: Tensor, indices: _Indices) -> Tensor | None:
    given = [(dim, index) for dim, index in enumerate(indices) if index is not None]
    if len(given) != 1:
        return None
    ((first, mask),) = given
    end = first + mask.dim()
    if mask.dtype != torch.bool or mask.is_cpu or mask.shape != table.shape[first:end]:
        return None
    return mask[(..., *[None] * (table.dim() - end))]


@recipe(aten._index_put_impl_, dtypes=MOVABLE)
def _index_put(
    table: Tensor, indices: _Indices, values: Tensor, accumulates: bool, is_unsafe: bool
) -> None:
    require(values.dtype == table.dtype and len(indices) <= table.dim() and not table.is_cpu)
    require(not values.is_cpu or values.dim() == 0)
    mask = _as_one_mask(table, indices)
    if mask is not None and values.numel() == 1 and not accumulates:
        table.masked_fill_(mask, values.reshape(()))
        return
    values = _on_device_of(table, places.apart_from(table, values))
    if not _is_plain(indices):
        aten._index_put_impl_(table, _as_integers_on_device(table, indices), values, accumulates)
        return
    indices = [each if each is None else places.apart_from(table, each) for each in indices]
    selection = _Selection(table, indices)
    values = values.expand(selection.shape)
    if values.numel() > 0:
        view, dim, index = selection.along_one_dim()
        values = values.reshape(index.shape)
        if not accumulates:
            view.scatter_(dim, index, values)
        elif table.dtype in NARROW:
            places.accumulate(view, dim, index, values)
        else:
            view.scatter_add_(dim, index, values)
