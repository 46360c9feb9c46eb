"""What `TestCase` means by equal. Values are compared on the CPU, not by the kernels under test."""

import cmath
import reprlib
from collections import OrderedDict
from collections.abc import Mapping
from numbers import Number
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

# Values compared at a time, since they are widened to 64 bits.
_PIECE = 1 << 18


class Rules(NamedTuple):
    precision: float
    allows_inf: bool
    needs_same_dtype: bool


def difference(x: Any, y: Any, rules: Rules) -> str | None:
    """The first way in which the two differ, or None."""
    if isinstance(x, Tensor) and isinstance(y, Tensor):
        return _of_tensors(x.detach().cpu(), y.detach().cpu(), rules)
    x, y = _as_number(x), _as_number(y)
    if isinstance(x, Number) and isinstance(y, Number):
        return _of_numbers(x, y, rules)
    if isinstance(x, OrderedDict) and isinstance(y, OrderedDict):
        return difference(x.items(), y.items(), rules)
    if isinstance(x, Mapping) and isinstance(y, Mapping):
        if x.keys() != y.keys():
            return f"The keys {list(x)} and {list(y)} differ"
        return _of_items([(key, x[key], y[key]) for key in x], rules)
    if _has_order(x) and _has_order(y):
        first, second = list(x), list(y)
        if len(first) != len(second):
            return f"The lengths {len(first)} and {len(second)} differ"
        return _of_items(list(zip(range(len(first)), first, second, strict=True)), rules)
    if isinstance(x, Number) or isinstance(y, Number):  # Beside it may be a tensor of one value.
        x, y = (_only_value(value) for value in (x, y))
        if isinstance(x, Number) and isinstance(y, Number):
            return _of_numbers(x, y, rules)
    is_equal = not any(isinstance(value, Tensor | np.ndarray) for value in (x, y)) and x == y
    return None if is_equal else f"{reprlib.repr(x)} != {reprlib.repr(y)}"


def _as_number(value: Any) -> Any:
    is_scalar = isinstance(value, Tensor | np.ndarray | np.generic) and value.ndim == 0
    return value.item() if is_scalar else value


def _only_value(value: Any) -> Any:
    has_one = isinstance(value, Tensor | np.ndarray) and all(size == 1 for size in value.shape)
    return value.item() if has_one else value


def _has_order(value: Any) -> bool:
    return np.iterable(value) and not isinstance(value, str | bytes | set | frozenset | Mapping)


def _of_items(items: list[tuple[Any, Any, Any]], rules: Rules) -> str | None:
    for key, x, y in items:
        if cause := difference(x, y, rules):
            return f"[{key!r}] {cause}"
    return None


def _of_numbers(x: Any, y: Any, rules: Rules) -> str | None:
    if cmath.isinf(x) and x == y:
        return None if rules.allows_inf else f"Both are {x}, which needs allow_inf=True"
    if abs(x - y) <= rules.precision or (cmath.isnan(x) and cmath.isnan(y)):
        return None
    return f"{x} and {y} are not within {rules.precision}"


def _of_tensors(x: Tensor, y: Tensor, rules: Rules) -> str | None:
    for fact in ("shape", "layout", "is_quantized", *["dtype"] * rules.needs_same_dtype):
        if getattr(x, fact) != getattr(y, fact):
            return f"The {fact} is {getattr(x, fact)} and {getattr(y, fact)}"
    if x.is_quantized or x.layout is not torch.strided:
        return difference(_parts(x), _parts(y), rules)
    wrong, largest = 0, torch.zeros((), dtype=torch.float64, device="cpu")
    for pair in zip(*(t.reshape(-1).split(_PIECE) for t in (x, y)), strict=True):
        if not rules.allows_inf and (pair[0].isinf().any() and pair[1].isinf().any()):
            return "Both hold infinities, which needs allow_inf=True"
        if x.dtype != y.dtype or not torch.equal(*pair):
            errors = _errors(*pair)
            wrong += int((~(errors <= rules.precision)).sum())
            largest = torch.cat([errors, largest.view(1)]).max()
    if wrong:
        return (
            f"{wrong} of {x.numel()} values are not within {rules.precision}. The largest error "
            f"is {largest.item()}"
        )
    return None


def _errors(x: Tensor, y: Tensor) -> Tensor:
    if not any(t.is_floating_point() or t.is_complex() for t in (x, y)):
        # Large integers can differ, and still be equal as floats.
        return (x.double() - y.double()).abs().maximum((x.long() != y.long()).double())
    if x.dtype == torch.float32 and not y.is_complex():
        y = y.float()  # A reference in float64 is judged at the first one's precision.
    wide = torch.complex128 if x.is_complex() or y.is_complex() else torch.float64
    x, y = x.to(wide), y.to(wide)
    return (x - y).abs().masked_fill((x == y) | (x.isnan() & y.isnan()), 0)


def _parts(tensor: Tensor) -> dict[str, Any]:
    if not tensor.is_quantized:
        coalesced = tensor.to_sparse_coo().coalesce()
        return {"indices": coalesced.indices(), "values": coalesced.values()}
    if tensor.qscheme() == torch.per_tensor_affine:
        scheme: tuple[Any, ...] = tensor.q_scale(), tensor.q_zero_point()
    else:
        scheme = tensor.q_per_channel_scales(), tensor.q_per_channel_zero_points()
        scheme += (tensor.q_per_channel_axis(),)
    return {"scheme": scheme, "values": tensor.int_repr()}


def outliers(x: Tensor, y: Tensor, limit: float) -> str | None:
    """None unless more than the share `limit` is off by more than `limit`, by both measures."""
    if (x.shape, x.dtype) != (y.shape, y.dtype):
        return f"One is {x.dtype} of {tuple(x.shape)}, and the other {y.dtype} of {tuple(y.shape)}"
    share = 0.0 if x.dtype == torch.bool else limit
    floor = 6e-8 if x.dtype == torch.float16 else 1e-9  # Keeps zeros from dividing.
    wide = torch.complex128 if x.is_complex() else torch.float64
    x, y = (tensor.detach().cpu().to(wide) for tensor in (x, y))
    errors = (x - y).abs()
    differs = ~((x == y) | (x.isnan() & y.isnan()))
    measures = errors, errors / (torch.maximum(x.abs(), y.abs()) + floor)
    count = min(int((differs & ~(measure <= limit)).sum()) for measure in measures)
    if count > share * x.numel():
        return f"{count} of {x.numel()} values are off by more than {limit}"
    return None
