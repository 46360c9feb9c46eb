"""The few ways to a tiled tensor's values that go round the format hook, or that need its views.

These are put in place when the first tiled tensor appears, so other programs never run them.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch

from torch_dipu import _C
from torch_dipu._patches.replacement import Replacement, apply

_Function = Callable[..., Any]


def _adapted(original: _Function, adapt: Callable[[Any], Any]) -> _Function:
    """Calls `original` with `adapt` of its first argument, if that is tiled."""

    @functools.wraps(original)
    def adapted(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return original(adapt(self) if _is_tiled(self) else self, *args, **kwargs)

    return adapted


def _is_tiled(value: object) -> bool:
    if isinstance(value, torch.UntypedStorage):
        return _C.tiling_of(value) is not None
    return isinstance(value, torch.Tensor) and _C.is_tiled(value)


def _refuse_address(tensor: torch.Tensor) -> None:
    raise BufferError(
        "Another library cannot read a tensor in a tiled format. Cast it back first, with "
        "torch_dipu.native_memory_format_cast(tensor, torch_dipu.NativeMemoryFormat.ND)."
    )


def _refuse_index(storage: torch.UntypedStorage) -> None:
    raise RuntimeError("A storage in a tiled format cannot be indexed. Index `storage.cpu()`.")


_clone_ordinary = torch.UntypedStorage.clone


def _clone_storage(self: torch.UntypedStorage) -> torch.UntypedStorage:
    tiling = _C.tiling_of(self)
    if tiling is None:
        return _clone_ordinary(self)
    _, dtype, shape, _ = tiling
    whole = torch.empty(0, dtype=dtype, device=self.device).set_(self, 0, shape, ())
    return whole.clone().untyped_storage()


_make_ordinary_grads = torch.autograd._make_grads


def _make_grads(*args: Any, **kwargs: Any) -> tuple[Any, ...]:
    grads: tuple[Any, ...] = _make_ordinary_grads(*args, **kwargs)
    plain = torch.contiguous_format
    return tuple(each.clone(memory_format=plain) if _is_tiled(each) else each for each in grads)


def _replacements() -> list[Replacement]:
    def row(target: str, adapt: Callable[[Any], Any], reason: str) -> Replacement:
        original: Any = functools.reduce(getattr, target.split(".")[1:], torch)
        if isinstance(original, property):
            assert original.fget is not None
            return Replacement(target, property(_adapted(original.fget, adapt)), reason)
        return Replacement(target, _adapted(original, adapt), reason)

    by_key = "It takes a tensor's highest dispatch key for its device."
    by_address = "It gives out the address, with strides that do not describe the memory."
    return [
        row("torch._tensor_str._tensor_str", torch.Tensor.cpu, "It prints slices."),
        row("torch.UntypedStorage._write_file", lambda s: s.cpu(), "It reads from the address."),
        row("torch.UntypedStorage.__getitem__", _refuse_index, "A slice would be of tiles."),
        row("torch.Tensor.new", lambda tensor: tensor.new_empty(0), by_key),
        row("torch.Tensor.new_tensor", lambda tensor: tensor.new_empty(0), by_key),
        row("torch.Tensor.__cuda_array_interface__", _refuse_address, by_address),
        row("torch.Tensor.__dlpack__", _refuse_address, by_address),
        row("torch.to_dlpack", _refuse_address, by_address),
        row("torch.utils.dlpack.to_dlpack", _refuse_address, by_address),
        Replacement("torch.UntypedStorage.clone", _clone_storage, "A deep copy keeps the tiling."),
        Replacement("torch.autograd._make_grads", _make_grads, "Derivatives view their gradients."),
    ]


@functools.cache
def install() -> None:
    apply(_replacements())
