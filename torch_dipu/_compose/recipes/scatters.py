"""Writes by index along one dimension.

Each recipe is written for the in-place overload, whose cost is in proportion to its indices.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from torch_dipu._compose import basic, places
from torch_dipu._compose.basic import Binary
from torch_dipu._compose.book import NARROW, NUMBERS, REAL, recipe, require
from torch_dipu._compose.numbers import Number, equals, fits, is_on_cpu, peek
from torch_dipu._compose.places import INDEX_DTYPES, MOVABLE, dim_of, filled, resized, with_a_dim
from torch_dipu._compose.recipes.formulas import require_fill_value

aten = torch.ops.aten
_writing = functools.partial(recipe, dtypes=MOVABLE)
# As `scatter_` takes them: the table, the dimension, the index and the values.
_Scattering = tuple[Tensor, int, Tensor, Tensor]
_Combine = Callable[[Tensor, int, Tensor, Tensor, str], None]


def _by_element(table: Tensor, dim: int, index: Tensor, values: Tensor) -> _Scattering:
    """Checks them as `scatter_` does, and cuts them to the sizes of the index."""
    dim = dim_of(table, dim)
    require((index.dtype in INDEX_DTYPES or index.numel() == 0) and values.dtype == table.dtype)
    index, values = (with_a_dim(places.apart_from(table, each)) for each in (index, values))
    table = with_a_dim(table)
    if index.numel() == 0:
        return table, dim, index, values
    require(table.dim() == index.dim() == values.dim() and table.numel() > 0)
    index = places.unrepeated(index).long().expand(index.shape)
    return places.cut_to(index.shape, table, dim), dim, index, places.cut_to(index.shape, values)


def _by_slice(table: Tensor, dim: int, index: Tensor, values: Tensor) -> _Scattering:
    """Checks them as `index_add_` does, and repeats the index over each slice."""
    dim = dim_of(table, dim)
    require(index.dtype in INDEX_DTYPES and index.dim() <= 1 and values.dtype == table.dtype)
    index, values = (with_a_dim(places.apart_from(table, each)) for each in (index, values))
    table = with_a_dim(table)
    require(list(values.shape) == resized(table.shape, dim, index.numel()))
    require(table.shape[dim] > 0 or index.numel() == 0)
    return table, dim, places.along(dim, index, table.shape), values


@_writing(aten.scatter_.src)
def _scatter(table: Tensor, dim: int, index: Tensor, values: Tensor) -> None:
    table, dim, index, values = _by_element(table, dim, index, values)
    if table.is_complex():
        table, values = map(torch.view_as_real, (table, values))
        table.scatter_(dim, places.for_both_parts(index), values)
    else:
        basic.scatter(basic.REPLACE, values, dim, index, table)


@_writing(aten.scatter_.value, takes_numbers=True)
def _scatter_number(table: Tensor, dim: int, index: Tensor, value: Number) -> None:
    table.scatter_(dim, index, filled(table, value, index.shape))


@_writing(aten.scatter_add_)
def _scatter_add(table: Tensor, dim: int, index: Tensor, values: Tensor) -> None:
    table, dim, index, values = _by_element(table, dim, index, values)
    if table.is_complex():
        table, values = map(torch.view_as_real, (table, values))
        table.scatter_add_(dim, places.for_both_parts(index), values)
    elif table.dtype in NARROW:
        places.accumulate(table, dim, index, values)
    else:
        basic.scatter(Binary.ADD, values, dim, index, table)


def _combine_by_kernel(table: Tensor, dim: int, index: Tensor, values: Tensor, how: str) -> None:
    code = {"prod": Binary.MUL, "amax": Binary.MAX, "amin": Binary.MIN}[how]
    basic.scatter(code, values, dim, index, table)


def _combine_by_sorting(table: Tensor, dim: int, index: Tensor, values: Tensor, how: str) -> None:
    """Brings the values of each place together, and scans them with doubling steps."""
    combine = {"prod": torch.mul, "amax": torch.maximum, "amin": torch.minimum}[how]
    shape, length = index.shape, index.shape[dim]
    index, order = places.unrepeated(index, dim).sort(dim=dim, stable=True)
    values = values.gather(dim, order.expand(shape))
    for power in range((length - 1).bit_length()):
        step, rest = 2**power, length - 2**power
        early, late = values.narrow(dim, 0, rest), values.narrow(dim, step, rest)
        is_one_place = index.narrow(dim, 0, rest) == index.narrow(dim, step, rest)
        late.copy_(torch.where(is_one_place, combine(early, late), late))
    runs = places.runs_of(index, dim)
    last_of_run = (places.tally(runs, length, dim).cumsum(dim) - 1).gather(dim, runs)
    totals, index = values.gather(dim, last_of_run.expand(shape)), index.expand(shape)
    places.write(table, dim, index, combine(table.gather(dim, index), totals))


def _scatter_reduce(
    combine: _Combine,
    table: Tensor,
    dim: int,
    index: Tensor,
    values: Tensor,
    how: str,
    includes_self: bool,
) -> None:
    how = {"max": "amax", "min": "amin"}.get(how, how)
    require(how in ("sum", "prod", "amax", "amin") or (how == "mean" and table.dtype in NUMBERS))
    table, dim, index, values = _by_element(table, dim, index, values)
    if index.numel() == 0:
        return

    def reduce(into: Tensor, at: Tensor) -> None:
        if how in ("sum", "mean"):
            places.accumulate(into, dim, at, values.to(into.dtype))
        else:
            combine(into, dim, at, values.to(into.dtype), how)

    if includes_self and how != "mean" and table.dtype not in NARROW:
        reduce(table, index)
        return
    with places.working_copy(table, dim, index) as (work, slots):
        if not includes_self and how in ("amax", "amin"):
            work.scatter_(dim, slots, values.to(work.dtype))  # Any of them may start.
        elif not includes_self:
            work.scatter_(dim, slots, int(how == "prod"))
        reduce(work, slots)
        if how == "mean":
            counts = places.tally(places.unrepeated(slots, dim), work.shape[dim], dim)
            counts = counts + 1 if includes_self else counts.clamp(min=1)
            work.copy_(work / counts if work.is_floating_point() else work // counts)


for _combine in (_combine_by_kernel, _combine_by_sorting):
    recipe(aten.scatter_reduce_.two, dtypes=REAL)(functools.partial(_scatter_reduce, _combine))


@_writing(aten.scatter_.reduce)
def _scatter_by_old_name(table: Tensor, dim: int, index: Tensor, values: Tensor, how: str) -> None:
    require(how in ("add", "multiply"))
    table.scatter_reduce_(dim, index, values, "sum" if how == "add" else "prod")


@_writing(aten.scatter_.value_reduce, takes_numbers=True)
def _reduce_number(table: Tensor, dim: int, index: Tensor, value: Number, how: str) -> None:
    _scatter_by_old_name(table, dim, index, filled(table, value, index.shape), how)


@_writing(aten.index_add_, takes_numbers=True)
def _index_add(table: Tensor, dim: int, index: Tensor, values: Tensor, alpha: Number) -> None:
    require(table.dim() == values.dim())
    table, dim, index, values = _by_slice(table, dim, index, values)
    if not equals(alpha, 1):
        require(fits(alpha, table.dtype.to_real()))
        values = values.to(places.wide_dtype(table))
        values = values * (alpha if table.is_floating_point() else filled(table, alpha))
    places.accumulate(table, dim, index, values)


@_writing(aten.index_copy_)
def _index_copy(table: Tensor, dim: int, index: Tensor, values: Tensor) -> None:
    require(index.dtype == torch.int64)
    places.write(*_by_slice(table, dim, index, values))


@recipe(aten.index_reduce_, dtypes=NUMBERS)
def _index_reduce(
    table: Tensor, dim: int, index: Tensor, values: Tensor, how: str, includes_self: bool
) -> None:
    require(how in ("prod", "mean", "amax", "amin") and table.dim() == values.dim())
    table, dim, index, values = _by_slice(table, dim, index, values)
    table.scatter_reduce_(dim, index, values, how, include_self=includes_self)


@_writing(aten.index_fill_.int_Scalar, aten.index_fill_.int_Tensor, mixes=True, takes_numbers=True)
def _index_fill(table: Tensor, dim: int, index: Tensor, value: Number) -> None:
    require(index.dtype == torch.int64 and index.dim() <= 1)
    if isinstance(peek(value), Tensor):
        require_fill_value(value, table.dtype)
    dim, index, table = dim_of(table, dim), places.apart_from(table, index), with_a_dim(table)
    require(table.shape[dim] > 0 or index.numel() == 0)
    index = places.along(dim, places.wrapped(index, table.shape[dim]), table.shape)
    one = filled(table, value) if is_on_cpu(value) else value.to(table.dtype, copy=True)
    places.write(table, dim, index, one.expand(index.shape))


@_writing(aten.put_)
def _put(table: Tensor, index: Tensor, values: Tensor, accumulates: bool) -> None:
    require(index.dtype == torch.int64 and index.numel() == values.numel())
    require(values.dtype == table.dtype and (table.numel() > 0 or index.numel() == 0))
    require(accumulates or not torch.are_deterministic_algorithms_enabled())
    index, values = (places.apart_from(table, each).reshape(-1) for each in (index, values))
    packed = table.contiguous()
    write = places.accumulate if accumulates else places.write
    write(packed.view(-1), 0, places.wrapped(index, table.numel()), values)
    if not table.is_contiguous():
        table.copy_(packed)


def _on_a_copy(write: Callable[..., object], table: Tensor, *rest: Any) -> Tensor:
    copy = table.clone(memory_format=torch.contiguous_format)
    write(copy, *rest)
    return copy


def _call_scatter_reduce(table: Tensor, *rest: Any) -> None:
    table.scatter_reduce_(*rest[:-1], include_self=rest[-1])


_WRITES: list[tuple[Any, Callable[..., object]]] = [
    (aten.scatter.src, Tensor.scatter_),
    (aten.scatter.value, _scatter_number),
    (aten.scatter.reduce, _scatter_by_old_name),
    (aten.scatter.value_reduce, _reduce_number),
    (aten.scatter_add, Tensor.scatter_add_),
    (aten.scatter_reduce.two, _call_scatter_reduce),
    (aten.index_add, _index_add),
    (aten.index_copy, _index_copy),
    (aten.index_reduce, _index_reduce),
]
# A model would take the memory of a second table, even in a call of the in-place overload.
for _op, _write in _WRITES:
    _writing(_op, is_modelled=False, takes_numbers=True)(functools.partial(_on_a_copy, _write))


def _unpool(x: Tensor, index: Tensor, sizes: list[int], rank: int) -> Tensor:
    require(len(sizes) == rank and min(sizes) > 0 and x.dim() in (rank + 1, rank + 2))
    require(index.dtype == torch.int64 and index.shape == x.shape and 0 not in x.shape[1:])
    require(not torch.are_deterministic_algorithms_enabled())
    out = x.new_zeros([*x.shape[:-rank], *sizes])
    out.flatten(-rank).scatter_(-1, index.flatten(-rank), x.flatten(-rank))
    return out


@recipe(aten.max_unpool2d, is_modelled=False)
def _unpool_2d(x: Tensor, index: Tensor, sizes: list[int]) -> Tensor:
    return _unpool(x, index, sizes, 2)


@recipe(aten.max_unpool3d, is_modelled=False)
def _unpool_3d(
    x: Tensor, index: Tensor, sizes: list[int], stride: list[int], padding: list[int]
) -> Tensor:
    require(len(stride) == len(padding) == 3 and min(stride) > 0)
    return _unpool(x, index, sizes, 3)
