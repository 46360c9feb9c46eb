"""Decide whether what the device gave is what the CPU gave."""

from dataclasses import dataclass
from typing import Any

import torch

from torch_dipu._conform.trees import leaves_of, parts_of

# The error allowed, as a share of the largest finite value in the expected tensor, or of 1. Most
# results are equal bit for bit; these are for ops that CUDA composes in another order.
TOLERANCES = {
    torch.float64: 1e-11,
    torch.float32: 1e-5,
    torch.float16: 4e-3,
    torch.bfloat16: 3e-2,
}


class MismatchError(AssertionError):
    """The device is wrong."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise MismatchError(message)


def require_equal(what: str, actual: object, expected: object) -> None:
    if actual != expected:
        raise MismatchError(f"{what} is {actual}, not {expected}")


def significant_strides(tensor: torch.Tensor) -> tuple[int, ...]:
    """Strides, less those that address nothing."""
    if tensor.layout != torch.strided or tensor.numel() == 0:
        return ()
    return tuple(step for step, size in zip(tensor.stride(), tensor.shape, strict=True) if size > 1)


def aliasing(leaves: list[Any]) -> list[int]:
    """For each tensor that has memory, the position of the first that shares it."""
    first: dict[torch.UntypedStorage, int] = {}
    return [
        first.setdefault(leaf.untyped_storage(), position)
        for position, leaf in enumerate(leaves)
        if torch.is_tensor(leaf) and leaf.layout == torch.strided and leaf.numel() > 0
    ]


def _comparable(tensor: torch.Tensor) -> torch.Tensor:
    tensor = tensor.detach().cpu().resolve_conj().resolve_neg()
    if tensor.is_complex():
        return torch.view_as_real(tensor)
    return tensor.float() if tensor.is_floating_point() and tensor.itemsize == 1 else tensor


def mismatch(actual: torch.Tensor, expected: torch.Tensor, differs: torch.Tensor) -> MismatchError:
    def show(tensor: torch.Tensor) -> str:
        style = ".7g" if tensor.is_floating_point() else ""
        return f"tensor([{', '.join(format(x, style) for x in tensor[differs][:4].tolist())}])"

    first = differs.nonzero()[:1].flatten().tolist()
    where = f"{differs.sum()} of {differs.numel()} differ, first {first}"
    return MismatchError(f"values are {show(actual)}, not {show(expected)} ({where})")


def compare_values(
    actual: torch.Tensor,
    expected: torch.Tensor,
    precision: torch.dtype | None = None,
) -> None:
    actual, expected = _comparable(actual), _comparable(expected)
    if actual.dtype == expected.dtype and torch.equal(actual, expected):
        return
    if not actual.is_floating_point():
        raise mismatch(actual, expected, actual != expected)
    tolerance = TOLERANCES.get(precision or actual.dtype, 0)
    actual, expected = actual.double(), expected.to(actual.dtype).double()
    if expected.numel() > 0:
        tolerance *= max(1, expected.nan_to_num(0, 0, 0).abs().max().item())
    is_close = torch.isclose(actual, expected, rtol=0, atol=tolerance, equal_nan=True)
    if not is_close.all():
        raise mismatch(actual, expected, ~is_close)


@dataclass
class Comparison:
    checks_values: bool = True
    # Maps each dtype of the reference to the one that stands for it on the device.
    narrowed: dict[torch.dtype, torch.dtype] | None = None
    # CUDA's strides need not be the CPU's, so a difference is noted for FakeTensor to judge.
    strides_differ: bool = False

    def trees(self, actual: Any, expected: Any) -> None:
        actual, expected = leaves_of(actual), leaves_of(expected)
        require_equal("the number of results", len(actual), len(expected))
        for position, (one, other) in enumerate(zip(actual, expected, strict=True)):
            try:
                self._leaves(one, other)
            except MismatchError as error:
                raise MismatchError(f"item {position}: {error}") from None
        if not self.narrowed:
            require_equal("the sharing of memory", aliasing(actual), aliasing(expected))

    def _leaves(self, actual: Any, expected: Any) -> None:
        require_equal("being a tensor", torch.is_tensor(actual), torch.is_tensor(expected))
        if torch.is_tensor(expected):
            self._tensors(actual, expected)
        elif self.checks_values and (actual == actual or expected == expected):  # Not both NaN.
            require_equal("the value", actual, expected)

    def _tensors(self, actual: torch.Tensor, expected: torch.Tensor) -> None:
        require_equal("the shape", actual.shape, expected.shape)
        require_equal("the layout", actual.layout, expected.layout)
        require_equal("requires_grad", actual.requires_grad, expected.requires_grad)
        if actual.dtype != expected.dtype:
            dtype = (self.narrowed or {}).get(expected.dtype, expected.dtype)
            require_equal("the dtype", actual.dtype, dtype)
        if expected.layout != torch.strided:
            if expected.is_sparse:
                require_equal("is_coalesced", actual.is_coalesced(), expected.is_coalesced())
            for pair in zip(parts_of(actual.detach()), parts_of(expected.detach()), strict=True):
                self._tensors(*pair)
            return
        if actual.stride() != expected.stride():
            self.strides_differ |= significant_strides(actual) != significant_strides(expected)
        if self.checks_values:
            compare_values(actual, expected, (self.narrowed or {}).get(torch.float32))
