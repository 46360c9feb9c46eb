"""Creating, resizing and sharing untyped storages."""

import operator
from typing import Any

import torch

from torch_dipu import _C
from torch_dipu._patches import sharing
from torch_dipu._patches.replacement import Replacement, primitives
from torch_dipu._runtime.identity import device_index, is_ours

_Base: Any = torch._C.StorageBase


def _new(cls: type, *args: Any, **kwargs: Any) -> torch.UntypedStorage:
    device = kwargs.get("device")
    if device is None or len(args) + len(kwargs) > 2 or not is_ours(torch.device(device)):
        return _Base.__new__(cls, *args, **kwargs)
    torch.cuda._lazy_init()
    del kwargs["device"]
    index = device_index(device)
    (contents,) = (*args, *kwargs.values()) or (0,)
    if hasattr(contents, "__index__"):
        return _C.new_storage(index, _checked_size(contents))
    on_cpu = _Base.__new__(cls, *args, **kwargs)
    return _C.new_storage(index, on_cpu.nbytes()).copy_(on_cpu)


def _resize(self: torch.UntypedStorage, size: int) -> torch.UntypedStorage:
    if not is_ours(self.device):
        return _Base.resize_(self, size)
    if _C.tiling_of(self) is not None:
        raise RuntimeError(
            "A storage in a tiled format cannot be resized. Cast its tensor back first, with "
            "torch_dipu.native_memory_format_cast(tensor, torch_dipu.NativeMemoryFormat.ND)."
        )
    _C.resize_storage(self, _checked_size(size))
    return self


def _checked_size(size: int) -> int:
    if operator.index(size) < 0:
        raise RuntimeError(f"A storage cannot have a negative size, but {size} was asked for.")
    return size


def _share(self: torch.UntypedStorage) -> tuple[Any, ...]:
    """The fields that torch.multiprocessing expects. There is no offset and no event."""
    if not is_ours(self.device):
        raise RuntimeError(f"_share_cuda_ needs a CUDA storage, but this is on {self.device}.")
    handle, lease = sharing.share(self)
    return self.device.index, handle, self.nbytes(), 0, lease, 0, None, False


def _new_shared(
    index: int, handle: Any, size: int, offset: int, lease: str | None, *unused: Any
) -> torch.UntypedStorage:
    return sharing.receive(index, handle, size, lease)


def _release(lease: str | None, *unused: Any, **also_unused: Any) -> None:
    sharing.end_lease(lease)


_REASON = "The CPU wheel has it compiled out, and the CUDA wheel's calls NVIDIA's allocator."

REPLACEMENTS = [
    Replacement("torch.UntypedStorage.__new__", staticmethod(_new), _REASON),
    Replacement("torch.UntypedStorage.resize_", _resize, _REASON),
    Replacement("torch.UntypedStorage._share_cuda_", _share, _REASON),
    Replacement("torch.UntypedStorage._new_shared_cuda", staticmethod(_new_shared), _REASON),
    Replacement("torch.UntypedStorage._release_ipc_counter_cuda", staticmethod(_release), _REASON),
    *primitives(_cuda_ipc_collect=sharing.collect),
]
