"""Leads a functional op's results into what its in-place and `out=` overloads write."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload


def op_named(name: str) -> OpOverload:
    """As in "aten::add.Tensor"."""
    namespace, _, rest = name.partition("::")
    packet, _, overload = rest.partition(".")
    return getattr(getattr(getattr(torch.ops, namespace), packet), overload or "default")


def _inputs_of(op: OpOverload) -> list[str]:
    return [f"{each.real_type}" for each in op._schema.arguments if not each.is_out]


@functools.cache
def functional_form(op: OpOverload) -> OpOverload | None:
    """The overload that takes the same inputs and writes none of them. It may be `op` itself."""
    schema = op._schema
    if not schema.is_mutable:
        return op
    name = schema.name.partition("::")[2]
    has_out = any(each.is_out for each in schema.arguments)
    name = name if has_out else name.replace("__i", "__", 1) if "__" in name else name[:-1]
    packet = getattr(torch.ops.aten, name, None)
    for overload in packet.overloads() if packet else ():
        other = getattr(packet, overload)
        is_op = torch._C._dispatch_has_kernel(other.name())
        if is_op and not other._schema.is_mutable and _inputs_of(other) == _inputs_of(op):
            return other if len(other._schema.returns) == len(schema.returns) else None
    return None


def tensors_in(values: Sequence[Any]) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from tensors_in(value)


def _bytes_of(tensor: Tensor) -> range:
    span = 1 + sum(
        (size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True)
    )
    start = int(tensor.storage_offset()) * tensor.itemsize
    return range(start, start + span * tensor.itemsize)


def share_storage(one: Tensor, other: Tensor) -> bool:
    return torch._C._is_alias_of(one, other)  # type: ignore[attr-defined]


def may_overlap(one: Tensor, other: Tensor) -> bool:
    if not share_storage(one, other) or one.numel() == 0 or other.numel() == 0:
        return False
    first, second = _bytes_of(one), _bytes_of(other)
    return first.start < second.stop and second.start < first.stop


def is_laid_out_alike(one: Tensor, other: Tensor) -> bool:
    steps = zip(one.shape, one.stride(), other.stride(), strict=False)
    return one.shape == other.shape and all(size <= 1 or a == b for size, a, b in steps)


def are_same_elements(one: Tensor, other: Tensor) -> bool:
    return _bytes_of(one) == _bytes_of(other) and is_laid_out_alike(one, other)


def is_gapless(tensor: Tensor) -> bool:
    return len(_bytes_of(tensor)) == tensor.numel() * tensor.itemsize


def repeats_elements(tensor: Tensor) -> bool:
    return any(
        size > 1 and step == 0 for size, step in zip(tensor.shape, tensor.stride(), strict=True)
    )


def is_usual_target(target: Tensor, inputs: Sequence[Any], is_elementwise: bool) -> bool:
    """False where PyTorch may refuse to write it, for how it lies in memory."""
    if repeats_elements(target):
        return False
    overlapping = [each for each in tensors_in(inputs) if may_overlap(target, each)]
    return not is_gapless(target) or all(
        not is_gapless(read) or (is_elementwise and are_same_elements(target, read))
        for read in overlapping
    )


def new_like(model: Tensor, device: torch.device) -> Tensor:
    """The models of a structured op are new tensors on the device already."""
    if not model.is_meta:
        return model
    return torch.empty_strided(model.shape, model.stride(), dtype=model.dtype, device=device)


def settled(result: Tensor, model: Tensor, taken: Sequence[Tensor], device: torch.device) -> Tensor:
    """`result`, with the model's dtype and strides, sharing no memory with `taken`."""
    if result.shape != model.shape:
        raise AssertionError(f"a recipe gave the shape {result.shape} for {model.shape}")
    is_its_own = (
        not result.is_cpu
        and result.storage_offset() == 0
        and result.untyped_storage().nbytes() == result.numel() * result.itemsize
        and not any(share_storage(result, each) for each in taken)
    )
    if is_its_own and result.dtype == model.dtype and is_laid_out_alike(result, model):
        return result.as_strided(model.shape, model.stride())
    return new_like(model, device).copy_(result)
