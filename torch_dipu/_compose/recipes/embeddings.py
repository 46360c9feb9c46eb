"""The gradient of embeddings, their renormalization, and bags of them."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from torch_dipu._compose import places
from torch_dipu._compose.book import NARROW, recipe, require
from torch_dipu._compose.places import INDEX_DTYPES, along, wide_dtype

aten = torch.ops.aten
_SUM, _MEAN, _MAX = range(3)
# Bags may look up far more elements than they return, so they do it in pieces of about this many.
_PIECE = 2**22


def _frequencies(indices: Tensor, rows: int) -> Tensor:
    return places.tally(indices, rows).gather(0, indices)


def _without_row(gradient: Tensor, padding_row: int) -> Tensor:
    if 0 <= padding_row < len(gradient):
        gradient[padding_row].zero_()
    return gradient


@recipe(aten.embedding_dense_backward, is_modelled=False)
def _embedding_backward(
    gradient: Tensor, indices: Tensor, rows: int, padding_row: int, scales_by_frequency: bool
) -> Tensor:
    require(indices.dtype in INDEX_DTYPES and gradient.dim() > 0)
    out = gradient.new_zeros(rows, gradient.shape[-1])
    indices = indices.long().reshape(-1)
    values = gradient.reshape(len(indices), gradient.shape[-1])
    if scales_by_frequency:
        values = values.to(wide_dtype(values)) / _frequencies(indices, rows).unsqueeze(1)
    places.accumulate(out, 0, along(0, indices, out.shape), values)
    return _without_row(out, padding_row)


@recipe(aten.embedding_renorm_)
def _renormalize(table: Tensor, indices: Tensor, most: float, order: float) -> None:
    require(table.dim() == 2 and indices.dtype in INDEX_DTYPES)
    indices = places.wrapped(indices, len(table)).reshape(-1)
    rows = table.index_select(0, indices).to(wide_dtype(table))
    if rows.numel() > 0:
        norms = torch.linalg.vector_norm(rows, order, dim=1, keepdim=True)
        scaled = torch.where(norms > most, rows * (most / (norms + 1e-7)), rows)
        table.index_copy_(0, indices, scaled.to(table.dtype))


def _pieces(count: int, width: int, bags: int) -> Iterator[slice]:
    length = max(_PIECE // max(width, 1), 2 * bags, 1)
    return (slice(start, start + length) for start in range(0, count, length))


def _rows_of(table: Tensor, indices: Tensor) -> Tensor:
    return table.index_select(0, indices).to(wide_dtype(table))


def _bag_of_each(offsets: Tensor, count: int) -> Tensor:
    return places.segments_of(offsets[1:], count)


def _sum_bags(
    table: Tensor, indices: Tensor, bag: Tensor, bags: int, weights: Tensor | None
) -> Tensor:
    sums = table.new_zeros(bags + 1, table.shape[1], dtype=wide_dtype(table))
    for piece in _pieces(len(indices), table.shape[1], bags):
        rows = _rows_of(table, indices[piece])
        if weights is not None:
            rows.mul_(weights[piece].unsqueeze(1))
        sums.index_add_(0, bag[piece], rows)
    return sums[:bags]


def _places_of_maxima(table: Tensor, indices: Tensor, bag: Tensor, bags: int) -> Tensor:
    """For each bag and column, the place in `indices` of the first maximum. As in PyTorch's
    kernels, NaN wins only if it comes first. An empty bag gets the last place."""
    count, width = len(indices), table.shape[1]
    place = places.counting(count, bag)
    firsts = bag.new_full((bags + 1,), count - 1).scatter_reduce_(0, bag, place, "amin")
    is_first = (firsts.gather(0, bag) == place).unsqueeze(1)

    def candidates() -> Iterator[tuple[slice, Tensor, Tensor]]:
        for piece in _pieces(count, width, bags):
            rows = _rows_of(table, indices[piece])
            is_nan = rows != rows
            rows.masked_fill_(is_nan, -math.inf).masked_fill_(is_nan & is_first[piece], math.inf)
            yield piece, along(0, bag[piece], rows.shape), rows

    maxima = table.new_full((bags + 1, width), -math.inf, dtype=wide_dtype(table))
    for _, index, rows in candidates():
        maxima.scatter_reduce_(0, index, rows, "amax")
    best = bag.new_full(maxima.shape, count - 1)
    for piece, index, rows in candidates():
        found = torch.where(rows == maxima.gather(0, index), place[piece].unsqueeze(1), count - 1)
        best.scatter_reduce_(0, index, found, "amin")
    return best[:bags]


@recipe(aten._embedding_bag, aten._embedding_bag_forward_only, is_modelled=False)
def _embedding_bag(
    table: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scales_by_frequency: bool,
    mode: int,
    is_sparse: bool,
    weights: Tensor | None,
    has_last_offset: bool,
    padding_row: int,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The results are CUDA's: the bags, each index's bag, their sizes, and the rows of maxima."""
    require({indices.dtype, offsets.dtype} <= INDEX_DTYPES and mode in (_SUM, _MEAN, _MAX))
    require(table.dim() == 2 and indices.dim() == offsets.dim() == 1)
    require(weights is None or (mode == _SUM and weights.shape == indices.shape))
    require(weights is None or weights.dtype == table.dtype)
    index_dtype = torch.promote_types(indices.dtype, offsets.dtype)
    count, bags, indices = len(indices), len(offsets) - has_last_offset, indices.long()
    require(bags > 0)
    places.assert_below(offsets[:1], 1)
    places.assert_below(torch.cat([offsets[1:] - offsets[:-1], offsets[-1:]]), count + 1)
    owner = _bag_of_each(offsets[:bags], count)
    # Padding goes into one more bag, which is dropped.
    bag = owner if padding_row < 0 else owner.masked_fill(indices == padding_row, bags)
    sizes = offsets.new_zeros(len(offsets), dtype=index_dtype)
    size = sizes[:bags].unsqueeze(1)
    if mode != _SUM:  # Nothing reads the sizes of sums.
        sizes[:bags].copy_(places.tally(bag, bags + 1)[:bags])
    out = table.new_empty(bags, table.shape[1])
    rows = sizes.new_zeros(out.shape if mode == _MAX else 0)
    if mode != _MAX:
        sums = _sum_bags(table, indices, bag, bags, weights)
        out.copy_(sums / size.clamp(min=1) if mode == _MEAN else sums)
    elif count == 0:
        out.zero_()
    else:
        best, is_empty = indices[_places_of_maxima(table, indices, bag, bags)], size == 0
        out = table.gather(0, best).masked_fill_(is_empty, 0)
        rows.copy_(best.masked_fill_(is_empty, 0))
    return out, owner.to(index_dtype), sizes, rows


@recipe(aten._embedding_bag_backward, is_modelled=False)
def _bag_backward(
    gradient: Tensor,
    indices: Tensor,
    offsets: Tensor,
    bag: Tensor,
    sizes: Tensor,
    rows_of_maxima: Tensor,
    rows: int,
    scales_by_frequency: bool,
    mode: int,
    is_sparse: bool,
    weights: Tensor | None,
    padding_row: int,
) -> Tensor:
    require(not is_sparse, "a sparse gradient")
    if bag.numel() == 0:
        bag = _bag_of_each(offsets[: len(gradient)], indices.numel())
    settings = rows, scales_by_frequency, mode, weights, padding_row
    out: Tensor = aten._embedding_bag_dense_backward(
        gradient, indices, bag, sizes, rows_of_maxima, *settings
    )
    return out


@recipe(aten._embedding_bag_dense_backward, is_modelled=False)
def _bag_dense_backward(
    gradient: Tensor,
    indices: Tensor,
    bag: Tensor,
    sizes: Tensor,
    rows_of_maxima: Tensor,
    rows: int,
    scales_by_frequency: bool,
    mode: int,
    weights: Tensor | None,
    padding_row: int,
) -> Tensor:
    require(gradient.dim() == 2 and indices.dim() == 1 and indices.dtype in INDEX_DTYPES)
    bags, width = gradient.shape
    out = gradient.new_zeros(rows, width)
    if out.numel() == 0 or indices.numel() == 0:
        return out
    gradient, indices = gradient.to(wide_dtype(gradient)), indices.long()
    if mode == _MAX:
        is_empty = (sizes[:bags] == 0).unsqueeze(1)
        chosen = rows_of_maxima.long().masked_fill(is_empty, 0)
        places.accumulate(out, 0, chosen, gradient.masked_fill(is_empty, 0))
        return out
    require(bag.shape == indices.shape)
    if mode == _MEAN:
        gradient = gradient / sizes[:bags].clamp(min=1).unsqueeze(1)
    if scales_by_frequency:
        shares = _frequencies(indices, rows).to(gradient.dtype).reciprocal()
        weights = shares if weights is None else shares * weights

    def add_to(sums: Tensor, index: Tensor) -> None:
        for piece in _pieces(len(indices), width, bags):
            values = gradient.index_select(0, bag[piece])
            if weights is not None:
                values.mul_(weights[piece].unsqueeze(1))
            places.accumulate(sums, 0, index[piece], values)

    if out.dtype in NARROW:
        with places.working_copy(out, 0, along(0, indices, out.shape)) as (work, slots):
            add_to(work, slots)
    else:
        add_to(out, along(0, indices, out.shape))
    return _without_row(out, padding_row)


@recipe(aten._embedding_bag_per_sample_weights_backward, is_modelled=False)
def _sample_weights_backward(
    gradient: Tensor,
    table: Tensor,
    indices: Tensor,
    offsets: Tensor,
    bag: Tensor,
    mode: int,
    padding_row: int,
) -> Tensor:
    require(mode == _SUM and gradient.dim() == table.dim() == 2 and indices.dim() == 1)
    require(gradient.shape[1] == table.shape[1])
    if bag.numel() == 0:
        bag = _bag_of_each(offsets[: len(gradient)], len(indices))
    out = gradient.new_empty(len(indices))
    for piece in _pieces(len(indices), table.shape[1], len(gradient)):
        products = _rows_of(table, indices[piece]).mul_(_rows_of(gradient, bag[piece]))
        out[piece].copy_(products.sum(1))
    return out if padding_row < 0 else out.masked_fill_(indices == padding_row, 0)
