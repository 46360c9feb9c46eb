"""Decide whether what the device gave is what the CPU gave."""

from collections.abc import Callable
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


def require_equal(what: str, actual: object, expected: object) -> None:
    if actual != expected:
        raise MismatchError(f"{what} is {actual}, not {expected}")


def aliasing(tree: Any) -> list[int]:
    """For each tensor that has memory, the position of the first that shares it."""
    first: dict[torch.UntypedStorage, int] = {}
    return [
        first.setdefault(leaf.untyped_storage(), position)
        for position, leaf in enumerate(leaves_of(tree))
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
    actual: torch.Tensor, expected: torch.Tensor, precision: torch.dtype | None = None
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


def compare_trees(actual: Any, expected: Any, compare: Callable[[Any, Any], None]) -> None:
    """Requires one structure, and gives `compare` each pair of dense tensors or other leaves."""
    actual, expected = leaves_of(actual), leaves_of(expected)
    require_equal("the number of results", len(actual), len(expected))
    for position, (one, other) in enumerate(zip(actual, expected, strict=True)):
        try:
            _compare_leaves(one, other, compare)
        except MismatchError as error:
            raise MismatchError(f"item {position}: {error}") from None


def _compare_leaves(actual: Any, expected: Any, compare: Callable[[Any, Any], None]) -> None:
    require_equal("being a tensor", torch.is_tensor(actual), torch.is_tensor(expected))
    if torch.is_tensor(expected):
        require_equal("the shape", actual.shape, expected.shape)
        require_equal("the layout", actual.layout, expected.layout)
        require_equal("requires_grad", actual.requires_grad, expected.requires_grad)
        if expected.is_sparse:
            require_equal("is_coalesced", actual.is_coalesced(), expected.is_coalesced())
        if expected.layout != torch.strided:
            for pair in zip(parts_of(actual.detach()), parts_of(expected.detach()), strict=True):
                compare(*pair)
            return
    compare(actual, expected)
