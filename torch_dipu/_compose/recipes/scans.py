"""Running sums, products and extremes."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor

from torch_dipu._compose import basic, forms
from torch_dipu._compose.basic import Binary
from torch_dipu._compose.book import INTEGERS, NUMBERS, REAL, recipe, require
from torch_dipu._compose.recipes.formulas import choose, wide
from torch_dipu._compose.recipes.reductions import accumulated_dtype

aten = torch.ops.aten
_Scan = Callable[[Tensor], Tensor]  # Along the middle of three dimensions.


def _lines_of(x: Tensor, dim: int) -> Tensor:
    return basic.around(x, dim % x.dim(), dim % x.dim()) if x.dim() > 0 else x.view(1, 1, 1)


def _scan_by_doubling(combine: Callable[..., Tensor], lines: Tensor) -> Tensor:
    """For a vendor with no such scan. After each pass, every element covers twice as many."""
    lines = wide(lines).clone()
    for doublings in range((lines.shape[1] - 1).bit_length()):
        reach = 2**doublings
        lines[:, reach:] = combine(lines[:, :-reach], lines[:, reach:])
    return lines


def _accumulate(scan: _Scan, x: Tensor, dim: int, dtype: torch.dtype | None = None) -> Tensor:
    dtype = accumulated_dtype(x, dtype)
    require(dtype in NUMBERS)
    return scan(_lines_of(x.to(dtype), dim)).view(x.shape)


def _running_extreme(
    scan: _Scan, scan_for_max: _Scan, x: Tensor, values: Tensor, places: Tensor, dim: int
) -> None:
    """Of equal values, and of NaNs, the latest counts."""
    lines = _lines_of(x, dim)
    extremes = scan(lines)
    is_record = (lines == extremes) | (lines != lines)
    counted = torch.arange(lines.shape[1], device=x.device).view(-1, 1)
    latest = scan_for_max(choose(is_record, counted, 0))
    values.copy_(extremes.view(x.shape))
    places.copy_(latest.view(x.shape))


def _add_recipes(scan_with: Callable[[Binary], _Scan]) -> None:
    for op, code in ((aten.cumsum, Binary.ADD), (aten.cumprod, Binary.MUL)):
        recipe(op, dtypes=REAL, widens=False)(functools.partial(_accumulate, scan_with(code)))
    for op, code in ((aten._cummax_helper, Binary.MAX), (aten._cummin_helper, Binary.MIN)):
        scans = scan_with(code), scan_with(Binary.MAX)
        recipe(op, dtypes=REAL)(functools.partial(_running_extreme, *scans))


_COMBINERS: dict[Binary, Callable[..., Tensor]] = {
    Binary.ADD: torch.add,
    Binary.MUL: torch.mul,
    Binary.MAX: torch.maximum,
    Binary.MIN: torch.minimum,
}
_add_recipes(lambda code: functools.partial(basic.scan, code))
_add_recipes(lambda code: functools.partial(_scan_by_doubling, _COMBINERS[code]))


def _accumulate_into(
    op: Callable[..., Tensor],
    x: Tensor,
    dim: int,
    dtype: torch.dtype | None,
    out: Tensor | None = None,
) -> None:
    """Without `dtype`, these overloads keep that of a narrow integer target."""
    out = x if out is None else out
    require(dtype is None and out.dtype in INTEGERS - {torch.int64} and out.shape == x.shape)
    require(forms.is_usual_target(out, [x], is_elementwise=True), "this overlap")
    out.copy_(op(x, dim, dtype=out.dtype))


recipe(aten.cumsum_, aten.cumsum.out, dtypes=REAL)(
    functools.partial(_accumulate_into, torch.cumsum)
)
recipe(aten.cumprod_, aten.cumprod.out, dtypes=REAL)(
    functools.partial(_accumulate_into, torch.cumprod)
)


@recipe(aten._logcumsumexp, is_modelled=False)
def _logcumsumexp(x: Tensor, dim: int) -> Tensor:
    """One shift for a whole line would let its early, small sums vanish."""
    require(-max(x.dim(), 1) <= dim < max(x.dim(), 1))
    sums = _scan_by_doubling(torch.logaddexp, _lines_of(x, dim))
    return sums.view(x.shape).to(x.dtype).contiguous()
