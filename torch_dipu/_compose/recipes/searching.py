"""Binary search, and the ops that look values up with it."""

import functools

import torch
from torch import Tensor

from torch_dipu._compose.book import NUMBERS, recipe, require
from torch_dipu._compose.numbers import Number, fits, peek

aten = torch.ops.aten
_searching = functools.partial(recipe, dtypes=NUMBERS, mixes=True, is_modelled=False)
# Up to this many, comparing with each takes fewer launches than a search, and no more memory.
_FEW = 16


def _search(ordered: Tensor, values: Tensor, is_right: bool) -> Tensor:
    """Both have one dtype, and the same sizes but in the last dimension."""
    length = ordered.shape[-1]
    found = values.new_zeros(values.shape, dtype=torch.int64)
    if length == 0 or values.numel() == 0:
        return found
    comes_before = torch.le if is_right else torch.lt
    if length <= _FEW:
        found = comes_before(ordered.unsqueeze(-2), values.unsqueeze(-1)).sum(-1)
    else:
        left = length  # The answer is from `found` to `found + left`.
        while left > 0:
            half = max(left // 2, 1)
            probes = ordered[..., half - 1 :].gather(-1, found)
            found = torch.where(comes_before(probes, values), found + half, found)
            left -= half
    return found.masked_fill_(values != values, length) if values.is_floating_point() else found


@_searching(aten.searchsorted.Tensor)
def _searchsorted(
    ordered: Tensor,
    values: Tensor,
    gives_int32: bool,
    is_right: bool,
    side: str | None,
    sorter: Tensor | None,
) -> Tensor:
    require(side in (None, "right") or (side == "left" and not is_right))
    require(ordered.dim() > 0 and not values.is_cpu)
    if ordered.dim() > 1:
        require(ordered.shape[:-1] == values.shape[:-1])
    if sorter is not None:
        require(sorter.dtype == torch.int64 and sorter.shape == ordered.shape)
        ordered = ordered.gather(-1, sorter)
    dtype = torch.result_type(ordered, values)
    lanes = values.reshape(-1) if ordered.dim() == 1 else values
    found = _search(ordered.to(dtype), lanes.to(dtype), is_right or side == "right")
    return found.to(torch.int32 if gives_int32 else torch.int64).contiguous().view(values.shape)


def _beside(x: Tensor, number: Number) -> Tensor:
    """On the device, in the dtype in which ATen would compare it with `x`."""
    dtype = torch.result_type(x, peek(number))
    require(fits(number, dtype))
    return x.new_empty((), dtype=dtype).fill_(number)


@_searching(aten.searchsorted.Scalar, takes_numbers=True)
def _search_number(
    ordered: Tensor,
    value: Number,
    gives_int32: bool,
    is_right: bool,
    side: str | None,
    sorter: Tensor | None,
) -> Tensor:
    return _searchsorted(ordered, _beside(ordered, value), gives_int32, is_right, side, sorter)


@_searching(aten.bucketize.Tensor)
def _bucketize(values: Tensor, edges: Tensor, gives_int32: bool, is_right: bool) -> Tensor:
    require(edges.dim() == 1)
    return torch.searchsorted(edges, values, out_int32=gives_int32, right=is_right)


@_searching(aten.bucketize.Scalar, takes_numbers=True)
def _bucketize_number(value: Number, edges: Tensor, gives_int32: bool, is_right: bool) -> Tensor:
    return _bucketize(_beside(edges, value), edges, gives_int32, is_right)


@recipe(aten.isin.Tensor_Tensor, dtypes=NUMBERS, mixes=True, widens=False)
def _isin(x: Tensor, among: Tensor, are_unique: bool, inverts: bool) -> Tensor:
    if among.numel() == 0:
        return torch.full_like(x, inverts, dtype=torch.bool)
    dtype = torch.result_type(x, among)
    values, among = x.to(dtype).reshape(-1), among.to(dtype).reshape(-1)
    if min(len(among), len(values)) <= _FEW:
        is_among = (values.unsqueeze(1) == among).any(1)
    else:
        ordered = among.sort()[0]
        is_among = ordered.gather(0, torch.searchsorted(ordered[:-1], values)) == values
    return (~is_among if inverts else is_among).view(x.shape)


@recipe(aten.isin.Tensor_Scalar, dtypes=NUMBERS, widens=False, takes_numbers=True)
def _is_the_number(x: Tensor, number: Number, are_unique: bool, inverts: bool) -> Tensor:
    return torch.ne(x, number) if inverts else torch.eq(x, number)


# Its meta function gives an empty result.
@recipe(aten.isin.Scalar_Tensor, dtypes=NUMBERS, is_modelled=False, takes_numbers=True)
def _number_is_in(number: Number, among: Tensor, are_unique: bool, inverts: bool) -> Tensor:
    require(not isinstance(peek(number), bool))
    return torch.ne(among, number).all() if inverts else torch.eq(among, number).any()
