"""Index arithmetic that recipes share. None of it divides integers, which some chips cannot."""

import contextlib
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from torch_dipu import _C
from torch_dipu._compose import forms
from torch_dipu._compose.book import NARROW, REAL, require
from torch_dipu._compose.numbers import Number

INDEX_DTYPES = frozenset({torch.int32, torch.int64})
MOVABLE = REAL | {torch.complex64, torch.complex128}


def dim_of(x: Tensor, dim: int) -> int:
    """Counted from 0. A tensor of rank 0 has one dimension here, as in ATen."""
    rank = max(x.dim(), 1)
    require(-rank <= dim < rank, "this dimension")
    return dim % rank


def with_a_dim(x: Tensor) -> Tensor:
    return x if x.dim() > 0 else x.unsqueeze(0)


def resized(shape: Sequence[int], dim: int, size: int) -> list[int]:
    return [*shape[:dim], size, *shape[dim + 1 :]]


def wide_dtype(x: Tensor) -> torch.dtype:
    return torch.float32 if x.dtype in NARROW else x.dtype


def filled(like: Tensor, value: Number, shape: Sequence[int] = ()) -> Tensor:
    """One element on the device, which stands for all those of `shape`."""
    return like.new_empty(()).fill_(value).expand(shape)


def counting(count: int, like: Tensor) -> Tensor:
    return torch.arange(count, device=like.device)


def along(dim: int, index: Tensor, shape: Sequence[int]) -> Tensor:
    """The elements of `index` as int64 along `dim`, repeated over the other sizes of `shape`."""
    column = index.long().reshape(resized([1] * len(shape), dim, index.numel()))
    return column.expand(resized(shape, dim, index.numel()))


def unrepeated(index: Tensor, but_along: int | None = None) -> Tensor:
    """Undoes `expand`."""
    for dim in range(index.dim()):
        if dim != but_along and index.stride(dim) == 0 and index.shape[dim] > 1:
            index = index.narrow(dim, 0, 1)
    return index


def cut_to(shape: Sequence[int], x: Tensor, but_along: int | None = None) -> Tensor:
    for dim, size in enumerate(shape):
        if dim != but_along:
            x = x.narrow(dim, 0, size)
    return x


def for_both_parts(index: Tensor) -> Tensor:
    """The same index, for a complex table that is viewed as real."""
    return index.unsqueeze(-1).expand(*index.shape, 2)


def wrapped(index: Tensor, size: int) -> Tensor:
    """Negative ones count from the end. One that was out of range stays so."""
    index = index.long()
    return torch.where(index < 0, index + size, index)


def assert_below(values: Tensor, end: int) -> None:
    """Fails as a bad index does, and so without a wait, unless all are from 0 to below `end`."""
    values.new_zeros(()).expand(end).gather(0, values.long().reshape(-1))


def apart_from(target: Tensor, read: Tensor) -> Tensor:
    """`read`, in memory that a write to `target` leaves alone."""
    require(forms.is_usual_target(target, [read], is_elementwise=False), "this overlap")
    return read.clone() if forms.may_overlap(target, read) else read


def numbered_runs(differs: Tensor, dim: int) -> Tensor:
    """Numbers the runs from 0, given whether each element differs from the next along `dim`."""
    length = differs.shape[dim]
    steps = differs.new_zeros(resized(differs.shape, dim, length + 1), dtype=torch.int64)
    steps.narrow(dim, 1, length).copy_(differs)
    return steps.cumsum(dim)


def runs_of(x: Tensor, dim: int) -> Tensor:
    """For each element, the number of its run of equal neighbours along `dim`."""
    rest = x.shape[dim] - 1
    return numbered_runs(x.narrow(dim, 1, rest) != x.narrow(dim, 0, rest), dim)


def ranks_of(x: Tensor, dim: int) -> Tensor:
    """For each element, how many distinct values along `dim` are smaller."""
    ordered, order = x.sort(dim=dim, stable=True)
    return torch.empty_like(order).scatter_(dim, order, runs_of(ordered, dim))


def tally(index: Tensor, size: int, dim: int = 0) -> Tensor:
    """How often each of `size` places occurs along `dim`, in int64."""
    counts = index.new_zeros(resized(index.shape, dim, size))
    return counts.scatter_add_(dim, index, filled(index, 1, index.shape))


def segments_of(ends: Tensor, length: int) -> Tensor:
    """For each of `length` places along the last dimension, how many `ends` it has reached."""
    return tally(ends.long(), length + 1, ends.dim() - 1)[..., :length].cumsum(-1)


def write(table: Tensor, dim: int, index: Tensor, values: Tensor, adds: bool = False) -> None:
    """`scatter_` or `scatter_add_`. A vendor's kernels for those make a new table, so whole slices
    go to its kernel for `table[index] = values`, if it has one."""
    column, size = unrepeated(index, dim), table.shape[dim]
    are_slices = index.numel() > 0 and column.numel() == index.shape[dim]
    if are_slices and table.dtype in REAL and _C.has_kernel_for("aten::_index_put_impl_"):
        column = column.reshape(-1)
        column = column.masked_fill(column < 0, size)  # It must not count from the end.
        torch.ops.aten._index_put_impl_(table, [*[None] * dim, column], values, adds)
    elif adds:
        table.scatter_add_(dim, index, values)
    else:
        table.scatter_(dim, index, values)


@contextlib.contextmanager
def working_copy(table: Tensor, dim: int, index: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Gives a copy of the elements that `index` reaches, with 16-bit ones in float32, and the index
    of the same elements in that copy. They are written back at the end, and so rounded once.

    The cost is in proportion to `index`, whose sizes `table` has but along `dim`.
    """
    if table.shape[dim] <= 2 * index.shape[dim]:
        work = table.to(wide_dtype(table), copy=True)
        yield work, index
        table.copy_(work)
        return
    slots = ranks_of(unrepeated(index, dim), dim).expand(index.shape)
    work = table.new_zeros(index.shape, dtype=wide_dtype(table))
    yield work.scatter_(dim, slots, table.gather(dim, index).to(work.dtype)), slots
    write(table, dim, index, work.to(table.dtype).gather(dim, slots))


def accumulate(table: Tensor, dim: int, index: Tensor, values: Tensor) -> None:
    """`scatter_add_`, whose `values` may be in float32 for a 16-bit table."""
    if table.dtype not in NARROW:
        write(table, dim, index, values, adds=True)
    elif index.numel() > 0:
        with working_copy(table, dim, index) as (work, slots):
            write(work, dim, slots, values.float(), adds=True)
