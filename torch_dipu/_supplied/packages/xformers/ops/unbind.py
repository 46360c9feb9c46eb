"""Taking a packed tensor apart, and finding it again."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor


def unbind(x: Tensor, dim: int) -> tuple[Tensor, ...]:
    return x.unbind(dim)


def get_stack_strides(tensors: Sequence[Tensor], dim: int) -> tuple[int, ...] | None:
    """The strides of a view that is the tensors' stack, if they lie evenly in one storage."""
    if len(tensors) < 2 or dim > tensors[0].dim():
        return None
    first = tensors[0]
    step = int(tensors[1].storage_offset() - first.storage_offset())
    for place, each in enumerate(tensors):
        if (
            (each.shape, each.stride(), each.dtype) != (first.shape, first.stride(), first.dtype)
            or each.untyped_storage() is not first.untyped_storage()
            or each.storage_offset() != first.storage_offset() + place * abs(step)
        ):
            return None
    return *first.stride()[:dim], step, *first.stride()[dim:]


class _StackedView(torch.autograd.Function):
    """`as_strided` would give the gradient to the first tensor alone."""

    @staticmethod
    def forward(ctx: Any, dim: int, strides: tuple[int, ...], *tensors: Tensor) -> Tensor:
        ctx.dim, shape = dim, tensors[0].shape
        return tensors[0].as_strided((*shape[:dim], len(tensors), *shape[dim:]), strides)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *grad.unbind(ctx.dim)


def stack_or_none(tensors: Sequence[Tensor], dim: int) -> Tensor | None:
    """`torch.stack`, if that needs no copy."""
    if dim < 0 and tensors:
        dim += tensors[0].dim() + 1
    strides = get_stack_strides(tensors, dim)
    return None if strides is None else _StackedView.apply(dim, strides, *tensors)
