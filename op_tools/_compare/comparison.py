"""Compares one value from the device with the reference's."""

import cmath
import math
import reprlib
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from op_tools._base.devices import CPU
from op_tools._base.parsers import Tolerance
from op_tools._base.tensors import are_identical, plain_values
from op_tools._base.trees import is_tensor, labelled, leaves

ToleranceOf = Callable[[torch.dtype], Tolerance]

_EXACT, _FOR_NUMBERS = Tolerance(0.0, 0.0), Tolerance(1e-6, 1e-6)


class Comparison(NamedTuple):
    name: str
    excess: float  # Above 1, the largest error as a multiple of what is allowed there.
    cosine_similarity: float
    max_abs_diff: float
    max_relative_diff: float
    tolerance: Tolerance
    error_info: str = ""

    @property
    def allclose(self) -> bool:
        return self.excess <= 1

    def __str__(self) -> str:
        if math.isnan(self.max_abs_diff):
            return f"{self.name}: {self.error_info}"
        atol, rtol = self.tolerance
        return f"{self.name} is off by up to {self.max_abs_diff:.4g} (atol {atol:g}, rtol {rtol:g})"


def _incomparable(name: str, why: str, tolerance: Tolerance = _EXACT) -> Comparison:
    return Comparison(name, math.inf, math.nan, math.nan, math.nan, tolerance, why)


def compare_trees(
    name: str, actual: Any, expected: Any, tolerance_of: ToleranceOf
) -> list[Comparison]:
    if is_tensor(actual) and is_tensor(expected):
        return [compare_tensors(name, actual, expected, tolerance_of)]
    ours, theirs = labelled((actual,)), labelled((expected,))
    if len(ours) != len(theirs):
        return [_incomparable(name, f"{len(ours)} values, but {len(theirs)} were expected")]
    return [
        compare(name + label, value, reference, tolerance_of)
        for (label, value), (_, reference) in zip(ours, theirs, strict=True)
    ]


def compare(name: str, actual: Any, expected: Any, tolerance_of: ToleranceOf) -> Comparison:
    if is_tensor(actual) and is_tensor(expected):
        return compare_tensors(name, actual, expected, tolerance_of)
    ours, theirs = leaves(actual), leaves(expected)
    if len(ours) != len(theirs):
        return _incomparable(name, f"{len(ours)} values, but {len(theirs)} were expected")
    kinds = set(map(type, ours))
    if kinds != set(map(type, theirs)):
        return _incomparable(
            name, f"{reprlib.repr(actual)} where {reprlib.repr(expected)} was expected"
        )
    if kinds and kinds <= {float, complex}:
        dtype = torch.complex128 if complex in kinds else torch.float64
        pair = [torch.tensor(numbers, dtype=dtype, device=CPU) for numbers in (ours, theirs)]
        numeric = _compare_values(name, pair[0], pair[1], _FOR_NUMBERS, dtype)
        return numeric._replace(cosine_similarity=1.0 if numeric.allclose else -1.0)
    # Other objects, such as a function's own classes, need have no meaningful equality.
    if kinds <= {int, bool, str} and ours != theirs:
        why = f"{reprlib.repr(actual)} where {reprlib.repr(expected)} was expected"
        return _incomparable(name, why)._replace(cosine_similarity=-1.0)
    return Comparison(name, 0.0, 1.0, 0.0, 0.0, _EXACT)


def compare_tensors(
    name: str,
    actual: Tensor,
    expected: Tensor,
    tolerance_of: ToleranceOf,
    precision: torch.dtype | None = None,
) -> Comparison:
    """`precision` is the dtype that `actual` was rounded to, if that is not its own."""
    dtype = precision or actual.dtype
    tolerance = tolerance_of(dtype) if dtype.is_floating_point or dtype.is_complex else _EXACT
    return _compare_values(name, plain_values(actual), plain_values(expected), tolerance, dtype)


def widest(values: Tensor) -> Tensor:
    return values.to(torch.complex128 if values.is_complex() else torch.float64)


def agreeing(
    actual: Tensor,
    expected: Tensor,
    tolerance: Tolerance,
    precision: torch.dtype,
    noise: Tensor | None = None,
) -> Tensor:
    """Which elements pass, if `noise` is allowed on top. For plain tensors of one shape."""
    if not (actual.is_floating_point() or actual.is_complex()):
        return actual == expected
    ours, theirs = widest(actual), widest(expected)
    rounded = widest(expected.to(precision))
    same = (ours == rounded) | (ours.isnan() & rounded.isnan())
    allowed = _allowed(theirs.abs().nan_to_num(0.0, 0.0), tolerance, precision)
    if not ours.is_complex():  # An infinity is the step after the largest number.
        ours = ours.clamp(torch.finfo(precision).min, torch.finfo(precision).max)
    return same | ((ours - theirs).abs() <= (allowed if noise is None else allowed + noise))


def _allowed(sizes: Tensor, tolerance: Tolerance, precision: torch.dtype) -> Tensor:
    """The tolerance, or one step of the dtype where that is more. It overwrites `sizes`."""
    info = torch.finfo(precision)
    smallest_step = info.smallest_normal * info.eps
    if tolerance.rtol >= info.eps and tolerance.atol >= smallest_step:
        return sizes.mul_(tolerance.rtol).add_(tolerance.atol)
    steps = (sizes * info.eps).clamp_min_(smallest_step)
    return sizes.mul_(tolerance.rtol).add_(tolerance.atol).clamp_min_(steps)


def _compare_values(
    name: str, actual: Tensor, expected: Tensor, tolerance: Tolerance, precision: torch.dtype
) -> Comparison:
    if actual.shape != expected.shape:
        why = f"shape {tuple(actual.shape)} where {tuple(expected.shape)} was expected"
        return _incomparable(name, why, tolerance)
    note, unrounded = "", expected
    if precision != actual.dtype:
        expected = expected.to(precision)
    if actual.dtype != expected.dtype:
        note = f"the reference was cast from {unrounded.dtype} to {actual.dtype}"
        expected = expected.to(actual.dtype)
    if are_identical(actual, expected):
        return Comparison(name, 0.0, 1.0, 0.0, 0.0, tolerance, note)

    is_exact = not (actual.is_floating_point() or actual.is_complex())
    if is_exact and torch.equal(actual, expected):
        return Comparison(name, 0.0, 1.0, 0.0, 0.0, tolerance, note)
    if actual.is_complex():
        wide = torch.complex128
    else:
        wide = torch.float64 if is_exact or actual.dtype == torch.float64 else torch.float32
    ours, theirs = actual.reshape(-1), expected.reshape(-1)
    if ours.dtype != wide:
        ours, theirs = ours.to(wide), theirs.to(wide)
    difference = ours - theirs
    difference = difference.abs() if difference.is_complex() else difference.abs_()
    largest = difference.max().item()
    if not math.isfinite(largest):
        agree = (ours == theirs) | (ours.isnan() & theirs.isnan())
        finite = ours.isfinite() & theirs.isfinite()
        if not (agree | finite).all():
            agree |= agreeing(actual, unrounded, tolerance, precision).reshape(-1)
        if wrong := int((~(agree | finite)).sum()):
            why = f"{wrong} of {ours.numel()} values are inf or NaN on one side only"
            return _incomparable(name, why, tolerance)
        ours, theirs = ours.where(finite, 0), theirs.where(finite, 0)
        difference = (ours - theirs).abs()
        largest = difference.max().item()

    cosine = _cosine(ours, theirs)
    # One buffer serves both ratios, since these may be the model's largest tensors.
    ratios = ours.abs().add_(1e-6)
    relative = torch.div(difference, ratios, out=ratios).max().item()
    if is_exact:  # Large integers can differ, and still be equal as floats.
        excess, largest = math.inf, max(largest, 1.0)
    elif largest <= tolerance.atol:
        excess = 0.0
    else:
        _allowed(torch.abs(theirs, out=ratios), tolerance, precision)
        excess = torch.div(difference, ratios, out=ratios).max().item()
        if math.isnan(excess):  # No error, where none is allowed.
            excess = ratios.nan_to_num_(0.0, math.inf).max().item()
    return Comparison(name, excess, cosine, largest, relative, tolerance, note)


def _cosine(first: Tensor, second: Tensor) -> float:
    for is_scaled in (False, True):
        if is_scaled:  # The squares have overflowed or vanished.
            first, second = (x / x.abs().max() for x in (first, second))
        product = torch.vdot(first, second).item()
        norms = cmath.sqrt(torch.vdot(first, first).item() * torch.vdot(second, second).item()).real
        if 0 < norms < math.inf:
            return max(-1.0, min(1.0, product.real / norms))
    return 0.0
