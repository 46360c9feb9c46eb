"""Reductions. The first few are one basic kernel for each run of neighbouring dimensions."""

import functools
import itertools
import math
import warnings
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from torch_dipu._compose import basic
from torch_dipu._compose.basic import Binary
from torch_dipu._compose.book import FLOATS, NUMBERS, REAL, recipe, require
from torch_dipu._compose.decompositions import take_from_pytorch
from torch_dipu._compose.recipes.formulas import wide, wide_dtype

aten = torch.ops.aten
_exact = functools.partial(recipe, dtypes=REAL, widens=False)
Dims = Sequence[int] | int | None

take_from_pytorch(aten.mean.dim, dtypes=REAL, widens=False)
take_from_pytorch(
    aten.nansum, aten.count_nonzero.dim_IntList, aten.trace, dtypes=REAL, is_modelled=False
)
take_from_pytorch(aten.renorm)


def _listed(x: Tensor, dims: Dims) -> list[int]:
    """Counted from 0. None and an empty list stand for all."""
    named = [dims] if isinstance(dims, int) else dims or range(x.dim())
    rank = max(x.dim(), 1)
    require(all(-rank <= dim < rank for dim in named))
    require(len({dim % rank for dim in named}) == len(named))
    return sorted(dim % rank for dim in named) if x.dim() > 0 else []


def _count(x: Tensor, dims: Dims) -> int:
    return math.prod(x.shape[dim] for dim in _listed(x, dims))


def _result_shape(x: Tensor, dims: Sequence[int], keeps_dims: bool) -> list[int]:
    sizes = enumerate(x.shape)
    return [1 if dim in dims else size for dim, size in sizes if keeps_dims or dim not in dims]


def _reduce(code: int, x: Tensor, dims: Dims, keeps_dims: bool) -> Tensor:
    dims = _listed(x, dims)
    shape = _result_shape(x, dims, keeps_dims)
    if x.numel() == 0:
        require(code in (Binary.ADD, Binary.MUL))
        return x.new_full(shape, int(code == Binary.MUL))
    # In the order of memory, neighbours merge without a copy.
    long_dims = [dim for dim, size in enumerate(x.shape) if size > 1]
    order = sorted(range(len(long_dims)), key=lambda place: -x.stride(long_dims[place]))
    is_reduced = [long_dims[place] in dims for place in order]
    groups = itertools.groupby(range(len(order)), is_reduced.__getitem__)
    runs = [list(places) for reduces, places in groups if reduces]
    x = x.squeeze().permute(order)
    if len(runs) > 1 and code in (Binary.ADD, Binary.MUL):
        x = wide(x)
    for run in reversed(runs):
        left = _result_shape(x, run, keeps_dims=True)
        x = basic.reduce(code, basic.around(x, run[0], run[-1])).view(left)
    return x.permute([order.index(place) for place in range(len(order))]).reshape(shape)


def accumulated_dtype(x: Tensor, asked: torch.dtype | None) -> torch.dtype:
    dtype = asked or (x.dtype if x.is_floating_point() else torch.int64)
    require(dtype in REAL)
    return dtype


@_exact(aten.sum.dim_IntList)
def _sum(x: Tensor, dims: Dims, keeps_dims: bool, dtype: torch.dtype | None) -> Tensor:
    return _reduce(Binary.ADD, x.to(accumulated_dtype(x, dtype)), dims, keeps_dims)


@_exact(aten.prod.dim_int)
def _product(x: Tensor, dim: int, keeps_dims: bool, dtype: torch.dtype | None) -> Tensor:
    return _reduce(Binary.MUL, x.to(accumulated_dtype(x, dtype)), dim, keeps_dims)


_exact(aten.amax)(functools.partial(_reduce, Binary.MAX))
_exact(aten.amin)(functools.partial(_reduce, Binary.MIN))


def _place_of_extreme(code: int, x: Tensor, dim: int | None, keeps_dims: bool) -> Tensor:
    dims = _listed(x, dim)
    lines = basic.around(x, dims[0], dims[-1]) if dims else x.view(1, 1, 1)
    return basic.arg_reduce(code, lines).view(_result_shape(x, dims, keeps_dims))


_exact(aten.argmax, dtypes=NUMBERS)(functools.partial(_place_of_extreme, Binary.MAX))
_exact(aten.argmin, dtypes=NUMBERS)(functools.partial(_place_of_extreme, Binary.MIN))


def _as_numbers(x: Tensor) -> Tensor:
    return x.view(torch.uint8) if x.dtype == torch.bool else x


@_exact(aten.max.dim)
def _max_along(x: Tensor, dim: int, keeps_dims: bool) -> tuple[Tensor, Tensor]:
    return x.amax(dim, keeps_dims), _as_numbers(x).argmax(dim, keeps_dims)


@_exact(aten.min.dim)
def _min_along(x: Tensor, dim: int, keeps_dims: bool) -> tuple[Tensor, Tensor]:
    return x.amin(dim, keeps_dims), _as_numbers(x).argmin(dim, keeps_dims)


_exact(aten.max, is_modelled=False)(torch.amax)
_exact(aten.min, is_modelled=False)(torch.amin)


@_exact(aten.aminmax, aten._aminmax, aten._aminmax.dim)
def _extremes(x: Tensor, dim: int | None = None, keeps_dims: bool = False) -> tuple[Tensor, Tensor]:
    dims = _listed(x, dim)
    return x.amin(dims, keeps_dims), x.amax(dims, keeps_dims)


@_exact(aten.prod)
def _product_of_all(x: Tensor, dtype: torch.dtype | None) -> Tensor:
    return x.reshape(-1).prod(0, dtype=dtype)


def _test_along(
    extreme: Callable[..., Tensor], x: Tensor, dims: Dims = None, keeps_dims: bool = False
) -> Tensor:
    if dims == []:  # These two ops take it literally.
        return x.bool()
    dims = _listed(x, dims)
    if x.numel() == 0:
        shape = _result_shape(x, dims, keeps_dims)
        return x.new_full(shape, extreme is torch.amin, dtype=torch.bool)
    return extreme(x.bool(), dims, keeps_dims)


_exact(aten.any, aten.any.dim, aten.any.dims)(functools.partial(_test_along, torch.amax))
_exact(aten.all, aten.all.dim, aten.all.dims)(functools.partial(_test_along, torch.amin))


def _spread_and_mean(
    name: str, x: Tensor, dims: Dims, correction: float | None, keeps_dims: bool
) -> tuple[Tensor, Tensor]:
    dims = _listed(x, dims)
    freedom = _count(x, dims) - (1 if correction is None else correction)
    if freedom <= 0:
        warnings.warn(f"{name}(): degrees of freedom is <= 0.", stacklevel=1)
    mean = x.mean(dims, keepdim=True)
    centered = x - mean
    centered -= centered.mean(dims, keepdim=True)  # The mean's rounding, so equal values give 0.
    variance = centered.mul_(centered).sum(dims, keeps_dims).div_(max(freedom, 0))
    return variance.sqrt_() if name.startswith("std") else variance, mean.view(variance.shape)


def _spread(name: str, x: Tensor, dims: Dims, correction: float | None, keeps_dims: bool) -> Tensor:
    return _spread_and_mean(name, x, dims, correction, keeps_dims)[0]


recipe(aten.var.correction)(functools.partial(_spread, "var"))
recipe(aten.std.correction)(functools.partial(_spread, "std"))
recipe(aten.var_mean.correction)(functools.partial(_spread_and_mean, "var_mean"))
recipe(aten.std_mean.correction)(functools.partial(_spread_and_mean, "std_mean"))


def _sum_of_powers(
    x: Tensor, order: float, dims: Dims, keeps_dims: bool, dtype: torch.dtype | None
) -> Tensor:
    require(dtype is None or dtype in FLOATS)
    x = x.to(wide_dtype(dtype or x.dtype))
    powers = x * x if order == 2 else x.abs() if order == 1 else x.abs().pow_(order)
    return powers.sum(_listed(x, dims), keeps_dims)


if hasattr(aten, "linalg__powsum"):  # Older releases lack it.
    recipe(aten.linalg__powsum, widens=False)(_sum_of_powers)


@recipe(aten.linalg_vector_norm, widens=False)
def _vector_norm(
    x: Tensor, order: float, dims: Dims, keeps_dims: bool, dtype: torch.dtype | None
) -> Tensor:
    dims = _listed(x, dims)
    if order == 0:
        return x.bool().sum(dims, keeps_dims)
    if math.isinf(order) or _count(x, dims) == 1:
        return (torch.amax if order > 0 else torch.amin)(x.abs(), dims, keeps_dims)
    total = _sum_of_powers(x, order, dims, keeps_dims, dtype)
    return total if order == 1 else total.pow_(1 / order)


@recipe(aten.norm.ScalarOpt_dim, aten.norm.ScalarOpt_dim_dtype, widens=False)
def _norm(
    x: Tensor, order: float | None, dims: Dims, keeps_dims: bool, dtype: torch.dtype | None = None
) -> Tensor:
    order = 2 if order is None else order
    return aten.linalg_vector_norm(x.to(dtype or x.dtype), order, _listed(x, dims), keeps_dims)
